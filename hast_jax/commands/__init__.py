"""One module for each command of `hast_jax.main`."""
