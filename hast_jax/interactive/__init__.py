"""A trained model, a question at a time: what `hast_jax.load` returns and `chat` is built on."""
