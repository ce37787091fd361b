"""Stage one on a pretrained model, whose candidates cost no pass through the transformer."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.models.heads.candidates import CandidateScorer
from hast_jax.models.layers.arithmetic import take_rows
from hast_jax.models.transformer.layers import gelu

_BAG_WIDTH, _LENGTHS = 128, 21
_FROZEN_SHARE = 0.3  # At its full size, the topic would drown all else at the start.


class EmbeddedCandidateScorer(CandidateScorer):
    """An MLP over a candidate's frozen sentence vector, a bag of its pieces, and its length.

    The MLP adds to the sentence vector. The directions of the words follow, for the pointer.
    """

    needs_pretrained: ClassVar[bool] = True

    @nn.compact
    def __call__(self, answers: Any, embeddings: Any, width: int | None) -> jax.Array:
        """Takes the `EmbeddedAnswers` that the pretrained text encoder packs."""
        count, dense = len(answers.vectors), self.arithmetic.dense

        def table(name: str, rows: int) -> jax.Array:
            return self.param(name, nn.initializers.normal(0.02), (rows, _BAG_WIDTH))

        def summed(values: jax.Array) -> jax.Array:
            return jax.ops.segment_sum(values, answers.owners, count, indices_are_sorted=True)

        lengths = summed(jnp.ones_like(answers.owners))
        bags = summed(take_rows(table("pieces", len(self.text.tokenizer)), answers.pieces))
        bags /= jnp.sqrt(jnp.maximum(lengths, 1))[:, None]
        bags += take_rows(table("lengths", _LENGTHS), jnp.minimum(lengths, _LENGTHS - 1))
        sentences, words = jnp.split(jnp.asarray(answers.vectors, jnp.float32), 2, axis=-1)
        frozen = jax.nn.standardize(sentences)
        inner = dense(self.hidden_size, name="widen")(jnp.concatenate([frozen, bags], axis=-1))
        meaning = _FROZEN_SHARE * frozen + dense(frozen.shape[1], name="narrow")(gelu(inner))
        return jnp.concatenate([meaning, words], axis=-1)
