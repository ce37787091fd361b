"""A reader for each layout of feature files. `finding.py` picks among them."""
