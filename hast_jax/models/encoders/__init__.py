"""Dialog encoders, which turn each round into a vector."""
