"""One transformer, configured for each family of published models."""
