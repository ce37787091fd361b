"""Devices, hosts, files and ranking. Nothing here knows a model or a data set."""
