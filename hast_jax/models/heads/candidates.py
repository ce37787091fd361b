"""The discriminative decoder, which scores a round's encoding against each candidate's."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.core.keys import at_least, one_of
from hast_jax.core.padding import NONE, Array
from hast_jax.data.batch import Sentences
from hast_jax.errors import UserError
from hast_jax.models.layers.arithmetic import exact_einsum, take_rows
from hast_jax.models.layers.attention import AdditiveAttention
from hast_jax.models.part import Scorer


class CandidateScorer(Scorer):
    """Pools a candidate by self-attention (HAST paper, Section 3.3) or by its last state.

    It has no dropout, so that the loss and HAST's rollouts can share one encoding.
    """

    weights_name: ClassVar[str] = "candidates"
    candidate_layers: int = at_least(1, default=1)
    candidate_pooling: str = one_of("attention", "last_state")
    answer_markers: bool = False

    @nn.compact
    def __call__(self, answers: Sentences, embeddings: jax.Array, width: int | None) -> jax.Array:
        """Returns one vector for each answer, projected to `width` if that is given."""
        reader = self.text.reader(self.hidden_size, self.candidate_layers, name="lstm")
        read, arithmetic = reader(answers, embeddings), self.arithmetic
        if self.candidate_pooling == "attention":
            layer = AdditiveAttention(arithmetic, self.hidden_size, name="attention")
            vectors = read.pooled(
                lambda words: arithmetic.dot_with_vector(jnp.tanh(layer.key(words)), layer.score)
            )
        else:
            vectors = read.last()[-1].hidden
        # The projection is f_d of the Synergistic paper's Eq. 5.
        return jnp.tanh(arithmetic.dense(width, name="project")(vectors)) if width else vectors

    @nn.nowrap
    def scores(self, context: jax.Array, vectors: jax.Array, options: Array) -> jax.Array:
        """Scores `context` [..., D] against the `vectors` that `options` [..., N] index."""
        candidates = take_rows(vectors, jnp.maximum(options, 0))
        if context.shape[-1] != candidates.shape[-1]:
            raise UserError(
                f"The encoder's context is {context.shape[-1]} wide, but the candidates are "
                f"{candidates.shape[-1]}. Make it model.hidden_size wide, or define context_size."
            )
        scores = exact_einsum("...d,...nd->...n", context / self.temperature, candidates)
        return jnp.where(options == NONE, -jnp.inf, scores)
