"""Stage one on a pretrained model, whose candidates cost no pass through the transformer."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.models.heads.candidates import CandidateScorer
from hast_jax.models.layers.arithmetic import take_rows
from hast_jax.models.transformer.layers import gelu

_BAG_WIDTH, _LENGTHS = 128, 21


class EmbeddedCandidateScorer(CandidateScorer):
    """An MLP over a candidate's frozen sentence vector, a bag of its pieces, and its length."""

    needs_pretrained: ClassVar[bool] = True
    copy_words: bool = True  # Then the directions of its words follow, for the encoder's pointer.

    @nn.compact
    def __call__(self, answers: Any, embeddings: Any, width: int | None) -> jax.Array:
        """Takes the `EmbeddedAnswers` that the pretrained text encoder packs."""
        count, dense = len(answers.vectors), self.arithmetic.dense

        def table(name: str, rows: int) -> jax.Array:
            return self.param(name, nn.initializers.normal(0.3), (rows, _BAG_WIDTH))

        def summed(values: jax.Array) -> jax.Array:
            return jax.ops.segment_sum(values, answers.owners, count, indices_are_sorted=True)

        lengths = summed(jnp.ones_like(answers.owners))
        bags = summed(take_rows(table("pieces", len(self.text.tokenizer)), answers.pieces))
        bags /= jnp.sqrt(jnp.maximum(lengths, 1))[:, None]
        bags += take_rows(table("lengths", _LENGTHS), jnp.minimum(lengths, _LENGTHS - 1))
        sentences, words = jnp.split(jnp.asarray(answers.vectors, jnp.float32), 2, axis=-1)
        frozen, words = jax.nn.standardize(sentences), words if self.copy_words else words[:, :0]
        inner = dense(self.hidden_size, name="widen")(jnp.concatenate([frozen, bags], axis=-1))
        own_width = width - words.shape[1] if width else self.hidden_size
        return jnp.concatenate([dense(own_width, name="narrow")(gelu(inner)), words], axis=-1)
