"""Text encoders, which own the word embeddings and the packing of sentences."""
