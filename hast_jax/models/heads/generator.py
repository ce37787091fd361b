"""The generative decoder (Synergistic paper, Section 4)."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from hast_jax.models.encoders.base import Encoding
from hast_jax.models.heads.beam_search import Beams, beam_search
from hast_jax.models.layers.arithmetic import Dense, matmul
from hast_jax.models.layers.mfb import pool
from hast_jax.models.text.lstm.cell import States, take_rows
from hast_jax.models.text.lstm.plan import Array, Plan
from hast_jax.models.text.lstm.reader import SentenceEncoder
from hast_jax.recipes.settings import ModelSettings
from hast_jax.step_shape import is_wide

# Prefixes whose logits over the vocabulary exist at one time.
NODES_PER_CHUNK = 512
NODES_PER_WIDE_CHUNK = 16384


class Generator(nn.Module):
    settings: ModelSettings
    vocabulary_size: int

    def setup(self) -> None:
        settings, words = self.settings, self.vocabulary_size
        factors = settings.mfb_factors * settings.mfb_size
        self.lstm = SentenceEncoder(settings.hidden_size, 1, settings.dropout)
        self.context = Dense(factors, use_bias=False)
        initializer = nn.initializers.lecun_normal()
        self.state = self.param("state", initializer, (settings.hidden_size, factors))
        # The fused vector has unit length, not unit variance.
        shape = words, settings.mfb_size
        self.word_vectors = self.param("word_vectors", nn.initializers.normal(1), shape)
        self.word_biases = self.param("word_biases", nn.initializers.zeros, (words,))

    def __call__(
        self, encoding: Encoding, replies: Plan, embeddings: jax.Array, train: bool = False
    ) -> jax.Array:
        """The log of Eq. 12 for each reply [B, T, N], END included; -inf for a blank.

        The output layer runs once for each distinct prefix of a round.
        """
        contexts, start = self._per_round(encoding)
        hidden = self.lstm(replies, embeddings, train, given=start)[-1].hidden
        rounds = jnp.arange(len(contexts)).reshape(*replies.paths.shape[:2], 1, 1)
        round_of = jnp.zeros(len(hidden), int).at[replies.paths].max(rounds)

        def predict(hidden: jax.Array, round_index: jax.Array) -> tuple[jax.Array, jax.Array]:
            fused, logits = self._logits(hidden, take_rows(contexts, round_index))
            return fused, jax.nn.logsumexp(logits, axis=-1)

        parents, used = replies.parent_rows()
        # Skipping the plan's padding pays only where there is no gradient to keep inputs for.
        rows, used = (hidden[:parents], round_of[:parents]), None if train else used
        fused, normalizers = _in_chunks(predict, *rows, used=used)

        def log_probability(word: jax.Array, parent: jax.Array) -> jax.Array:
            logit = jnp.vecdot(take_rows(fused, parent), take_rows(self.word_vectors, word))
            return logit + take_rows(self.word_biases, word) - take_rows(normalizers, parent)

        by_word = take_rows(_in_chunks(log_probability, *replies.nodes()), replies.paths[..., 1:])
        total = jnp.sum(by_word, axis=-1, where=replies.mask[..., 1:])
        return jnp.where(replies.mask[..., 0], total, -jnp.inf)

    def generate(self, encoding: Encoding, embeddings: jax.Array, width: int, steps: int) -> Beams:
        """The likeliest answers [B, T, width] that beam search finds."""
        contexts, start = self._per_round(encoding)
        read = self.lstm.reader()

        def step(states: States, words: jax.Array) -> tuple[States, jax.Array]:
            states = read(states, take_rows(embeddings, words))
            return states, jax.nn.log_softmax(self._logits(states[-1].hidden, contexts[:, None])[1])

        rounds = encoding.context.shape[:2]
        beams = beam_search(step, start, width, steps)
        return jax.tree.map(lambda part: part.reshape(*rounds, *part.shape[1:]), beams)

    def _per_round(self, encoding: Encoding) -> tuple[jax.Array, States]:
        """The context's MFB factors and the LSTM's first state, [B * T, ...]."""
        parts = self.context(encoding.context), (encoding.question,)
        return jax.tree.map(lambda part: part.reshape(-1, part.shape[-1]), parts)

    @nn.nowrap
    def _logits(self, hidden: jax.Array, context: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Eq. 13: the fused vector, and each word's logit."""
        fused = pool(matmul(hidden, self.state), context, self.settings.mfb_size)
        return fused, matmul(fused, self.word_vectors.T) + self.word_biases


def _in_chunks(function: Callable[..., Any], *arrays: jax.Array, used: Array | None = None) -> Any:
    """`function(*arrays)`, a chunk at a time, as far as row `used`. The results have spare rows."""
    size = min(NODES_PER_WIDE_CHUNK if is_wide() else NODES_PER_CHUNK, len(arrays[0]))
    chunks = [
        jnp.pad(rows, [(0, -len(rows) % size)] + [(0, 0)] * (rows.ndim - 1)).reshape(
            -1, size, *rows.shape[1:]
        )
        for rows in arrays
    ]

    def apply(numbered: tuple[jax.Array, list[jax.Array]]) -> Any:
        index, chunk = numbered
        if used is None:
            return function(*chunk)
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *chunk))
        return lax.cond(index * size < used, lambda: function(*chunk), lambda: zeros)

    results = lax.map(apply, (jnp.arange(len(chunks[0])), chunks))
    return jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:]), results)
