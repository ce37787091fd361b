"""Checks and times the recipes on this machine's devices, with random data and weights."""
