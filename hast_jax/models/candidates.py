"""Candidate answers: their encoding, and their scores against a round's."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.data.batch import NONE, Answers
from hast_jax.data.prefix_tree import Array
from hast_jax.models.attention import AdditiveAttention, masked_softmax
from hast_jax.models.lstm import take_rows
from hast_jax.models.sentences import SentenceEncoder


class CandidateEncoder(nn.Module):
    """A one-layer LSTM and self-attention over its states (Section 3.3).

    It has no dropout, so that the loss and HAST's rollouts can share one encoding.
    """

    hidden_size: int

    @nn.compact
    def __call__(self, answers: Answers, embeddings: jax.Array) -> jax.Array:
        """One vector for each answer, [S, D]."""
        tree = answers.tree
        states = SentenceEncoder(self.hidden_size, 1, name="lstm")(tree, embeddings)[-1].hidden
        attention = AdditiveAttention(self.hidden_size, name="attention")
        logits = attention.logits(attention.key(states))
        weights = masked_softmax(take_rows(logits, tree.paths), tree.mask)

        # Pool over the words that exist: most of `paths` is padding.
        sentence, word = jnp.divmod(answers.positions, tree.paths.shape[1])
        weight = weights.at[sentence, word].get(mode="fill", fill_value=0)
        rows = jnp.asarray(tree.paths).at[sentence, word].get(mode="clip")
        weighted = weight[:, None] * take_rows(states, rows)
        return jax.ops.segment_sum(weighted, sentence, len(tree.paths), indices_are_sorted=True)


def score_options(encodings: jax.Array, answer_vectors: jax.Array, options: Array) -> jax.Array:
    """Dot products of `encodings` [..., D] with the answers `options` [..., N]; -inf for none."""
    candidates = take_rows(answer_vectors, jnp.maximum(options, 0))
    scores = jnp.einsum("...d,...nd->...n", encodings, candidates)
    return jnp.where(options == NONE, -jnp.inf, scores)
