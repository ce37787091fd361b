"""From photos to image features."""
