"""Run folders and exports: their files, checkpoints and migrations."""
