"""Speed measurements beside the PyTorch starter; see docs/speed.md."""
