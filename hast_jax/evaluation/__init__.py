"""Scores a split with a model, and writes the results."""
