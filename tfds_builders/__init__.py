"""TFDS builders and the readers of the files that they convert."""
