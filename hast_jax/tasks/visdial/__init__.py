"""VisDial: rank the candidate answers of every round."""
