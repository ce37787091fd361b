"""Two direct paths from a dialog's words to stage one's score, which layers are slow to learn.

The pointer takes the directions of the words that a token attends to. A candidate has the sum of
its own words' directions, so their product counts the shared words, also words that are rare.
The wording sums over the earlier answers, since a person who wrote "nope" once will do so again.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.core.padding import Array
from hast_jax.models.layers.arithmetic import Arithmetic, exact_einsum, take_rows
from hast_jax.models.transformer.layers import Sight

WORDING_WIDTH = 128
_KEY_WIDTH = 64
_STRENGTH = 10.0  # At the start, one word that all weight falls on adds this to a logit.


class Words(NamedTuple):
    """What the tokens [B, S] are, apart from their hidden states."""

    directions: jax.Array
    is_word: jax.Array
    in_answer: jax.Array


class Sources(NamedTuple):
    """What the tokens [B, S] offer to those that see them."""

    words: Words
    keys: jax.Array
    wordings: jax.Array


def word_directions(words: jax.Array, ids: Array) -> jax.Array:
    """Returns the embeddings of `ids` at unit length, without what all of `words` share."""
    centred = jax.lax.stop_gradient(take_rows(words, ids) - words.mean(axis=0))
    return centred / jnp.linalg.norm(centred, axis=-1, keepdims=True)


class Shortcuts(nn.Module):
    arithmetic: Arithmetic

    @nn.compact
    def __call__(
        self, hidden: jax.Array, words: Words, sight: Sight, past: Sources | None
    ) -> tuple[jax.Array, Sources]:
        """Returns the wording that each token [B, Q] sees, and then what it points at."""
        dense, mask = self.arithmetic.dense, jnp.asarray(sight.mask)
        # The factor gives a direction the size of a hidden state.
        both = jnp.concatenate([hidden, words.directions * hidden.shape[-1] ** 0.5], axis=-1)
        seen = own = Sources(
            words,
            dense(_KEY_WIDTH, use_bias=False, name="key")(hidden),
            dense(WORDING_WIDTH, name="wording")(both),
        )
        if past is not None:
            seen = jax.tree.map(lambda a, b: jnp.concatenate([a[sight.rows], b], 1), past, own)

        answered = (mask & seen.words.in_answer[:, None]).astype(hidden.dtype)
        shares = answered * jnp.maximum(answered.sum(axis=-1, keepdims=True), 1) ** -0.5
        wording = exact_einsum("bqk,bkd->bqd", shares, seen.wordings)

        logits = exact_einsum("bqd,bkd->bqk", dense(_KEY_WIDTH, name="query")(hidden), seen.keys)
        allowed = mask & seen.words.is_word[:, None]
        weights = jax.nn.softmax(jnp.where(allowed, logits * _KEY_WIDTH**-0.5, -1e9)) * allowed
        gate = 1 + dense(1, kernel_init=nn.initializers.zeros, name="gate")(hidden)
        taken = _STRENGTH * gate * exact_einsum("bqk,bkd->bqd", weights, seen.words.directions)
        return jnp.concatenate([wording, taken], axis=-1), own
