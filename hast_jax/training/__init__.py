"""The training loop and what it runs, saves and logs."""
