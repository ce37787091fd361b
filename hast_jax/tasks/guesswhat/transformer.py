"""A pretrained transformer as the guesser's encoder."""

import jax
import jax.numpy as jnp

from hast_jax.models.encoders.transformer import Cache, TransformerEncoder


class TransformerGuesser(TransformerEncoder):
    """A round's output comes from its answer, whose tokens see the whole game so far."""

    @property
    def _points(self) -> bool:
        return False  # Objects have no words.

    def roll_out(self, cache: Cache, answers: jax.Array) -> jax.Array:
        # In a rollout, round t is the guess after t pairs.
        return jnp.pad(super().roll_out(cache, answers), [(0, 0)] * 3 + [(1, 0), (0, 0)])
