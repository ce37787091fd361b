"""Candidate answers: their encoding, and their scores against a round's."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.data.batch import Answers
from hast_jax.models.layers.arithmetic import Dense, dot_with_vector
from hast_jax.models.layers.attention import AdditiveAttention, masked_softmax
from hast_jax.models.text.lstm.cell import take_rows
from hast_jax.models.text.lstm.plan import Array
from hast_jax.models.text.lstm.reader import SentenceEncoder, last_states
from hast_jax.recipes.settings import ModelSettings
from hast_jax.tfds_builders.records import NONE


class CandidateEncoder(nn.Module):
    """An LSTM, pooled by self-attention (HAST paper, Section 3.3) or by its last state.

    It has no dropout, so that the loss and HAST's rollouts can share one encoding.
    """

    settings: ModelSettings

    @nn.compact
    def __call__(self, answers: Answers, embeddings: jax.Array) -> jax.Array:
        """One vector for each answer, as wide as the encoder's context."""
        settings = self.settings
        lstm = SentenceEncoder(settings.hidden_size, settings.candidate_layers, name="lstm")
        states = lstm(answers.plan, embeddings)
        if settings.candidate_pooling == "attention":
            vectors = self._attended(states[-1].hidden, answers)
        else:
            vectors = last_states(states, answers.plan)[-1].hidden
        if settings.encoder == "mfb":  # f_d of the Synergistic paper's Eq. 5
            return jnp.tanh(Dense(settings.mfb_size, name="project")(vectors))
        return vectors

    def _attended(self, states: jax.Array, answers: Answers) -> jax.Array:
        plan = answers.plan
        attention = AdditiveAttention(self.settings.hidden_size, name="attention")
        logits = dot_with_vector(jnp.tanh(attention.key(states)), attention.score)
        weights = masked_softmax(take_rows(logits, plan.paths), plan.mask)

        # Pool over the words that exist: most of `paths` is padding.
        sentence, word = jnp.divmod(answers.positions, plan.paths.shape[1])
        weight = weights.at[sentence, word].get(mode="fill", fill_value=0)
        rows = jnp.asarray(plan.paths).at[sentence, word].get(mode="clip")
        weighted = weight[:, None] * take_rows(states, rows)
        return jax.ops.segment_sum(weighted, sentence, len(plan.paths), indices_are_sorted=True)


def score_options(encodings: jax.Array, answer_vectors: jax.Array, options: Array) -> jax.Array:
    """Dot products of `encodings` [..., D] with the answers `options` [..., N]; -inf for none."""
    candidates = take_rows(answer_vectors, jnp.maximum(options, 0))
    scores = jnp.einsum("...d,...nd->...n", encodings, candidates)
    return jnp.where(options == NONE, -jnp.inf, scores)
