"""Ranks, metrics and submission files."""
