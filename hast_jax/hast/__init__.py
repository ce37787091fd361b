"""History-Advantage Sequence Training, for any encoder."""
