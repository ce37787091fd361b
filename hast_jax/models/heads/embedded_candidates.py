"""Stage one on a pretrained model, whose candidates cost no pass through the transformer."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.models.heads.candidates import CandidateScorer
from hast_jax.models.layers.arithmetic import take_rows
from hast_jax.models.text.pretrained import EmbeddedAnswers

_BAG_WIDTH, _LENGTHS = 128, 21


class EmbeddedCandidateScorer(CandidateScorer):
    """An MLP over a candidate's frozen sentence vector, a bag of its pieces, and its length."""

    needs_pretrained: ClassVar[bool] = True

    @nn.compact
    def __call__(self, answers: EmbeddedAnswers, embeddings: Any, width: int | None) -> jax.Array:
        count, dense = len(answers.vectors), self.arithmetic.dense

        def table(name: str, rows: int) -> jax.Array:
            return self.param(name, nn.initializers.normal(0.3), (rows, _BAG_WIDTH))

        def summed(values: jax.Array) -> jax.Array:
            return jax.ops.segment_sum(values, answers.owners, count, indices_are_sorted=True)

        lengths = summed(jnp.ones_like(answers.owners))
        bags = summed(take_rows(table("pieces", len(self.text.tokenizer)), answers.pieces))
        bags /= jnp.sqrt(jnp.maximum(lengths, 1))[:, None]
        bags += take_rows(table("lengths", _LENGTHS), jnp.minimum(lengths, _LENGTHS - 1))
        frozen = jax.nn.standardize(jnp.asarray(answers.vectors, jnp.float32))
        inner = dense(2 * self.hidden_size, name="widen")(jnp.concatenate([frozen, bags], axis=-1))
        return dense(width or self.hidden_size, name="narrow")(nn.gelu(inner, approximate=False))
