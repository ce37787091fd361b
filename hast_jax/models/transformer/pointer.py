"""Lets a dot product favour the candidates that repeat words of the dialog.

A token points at earlier tokens, and takes the directions of their words. A candidate has the sum
of its own words' directions, so their product counts the shared words, also words that are rare.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.core.padding import Array
from hast_jax.models.layers.arithmetic import Arithmetic, exact_einsum, take_rows
from hast_jax.models.transformer.layers import Sight

_KEY_WIDTH = 64
_STRENGTH = 10.0  # At the start, one word that all weight falls on adds this to a logit.


class Targets(NamedTuple):
    """The tokens [B, S] that can be pointed at."""

    keys: jax.Array
    directions: jax.Array
    is_word: jax.Array


def word_directions(words: jax.Array, ids: Array) -> jax.Array:
    """Returns the embeddings of `ids` at unit length, without what all of `words` share."""
    centred = jax.lax.stop_gradient(take_rows(words, ids) - words.mean(axis=0))
    return centred / jnp.linalg.norm(centred, axis=-1, keepdims=True)


class Pointer(nn.Module):
    arithmetic: Arithmetic

    @nn.compact
    def __call__(
        self,
        hidden: jax.Array,
        directions: jax.Array,
        is_word: jax.Array,
        sight: Sight,
        past: Targets | None,
    ) -> tuple[jax.Array, Targets]:
        """Returns what each token [B, Q] takes from those that it sees."""
        dense = self.arithmetic.dense
        seen = own = Targets(
            dense(_KEY_WIDTH, use_bias=False, name="key")(hidden), directions, is_word
        )
        if past is not None:
            seen = jax.tree.map(lambda a, b: jnp.concatenate([a[sight.rows], b], 1), past, own)
        logits = exact_einsum("bqd,bkd->bqk", dense(_KEY_WIDTH, name="query")(hidden), seen.keys)
        allowed = seen.is_word[:, None] & jnp.asarray(sight.mask)
        weights = jax.nn.softmax(jnp.where(allowed, logits * _KEY_WIDTH**-0.5, -1e9)) * allowed
        gate = 1 + dense(1, kernel_init=nn.initializers.zeros, name="gate")(hidden)
        return _STRENGTH * gate * exact_einsum("bqk,bkd->bqd", weights, seen.directions), own
