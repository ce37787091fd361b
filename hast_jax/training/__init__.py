"""Plans a run's phases, and trains them."""
