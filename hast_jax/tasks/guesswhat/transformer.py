"""A pretrained transformer as the guesser's encoder."""

import jax
import jax.numpy as jnp

from hast_jax.models.encoders.transformer import Cache, TransformerEncoder


class TransformerGuesser(TransformerEncoder):
    """A round's output comes from its answer, whose tokens see the whole game so far."""

    @property
    def context_size(self) -> int:
        return self.hidden_size

    def _setup_output(self) -> None:
        # Objects have no words, so the shortcuts would have nothing to match.
        self.output, self.shortcut_weights = self.arithmetic.dense(self.hidden_size), None

    def _output(self, means: jax.Array) -> jax.Array:
        return self.output(self.norm(means)) * self.hidden_size**-0.5

    def roll_out(self, cache: Cache, answers: jax.Array) -> jax.Array:
        # In a rollout, round t is the guess after t pairs.
        return jnp.pad(super().roll_out(cache, answers), [(0, 0)] * 3 + [(1, 0), (0, 0)])
