"""The generative decoder (Synergistic paper, Section 4)."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.data.batch import Sentences
from hast_jax.models.encoders.base import Encoding
from hast_jax.models.heads.beam_search import Beams, beam_search
from hast_jax.models.layers.arithmetic import exact_einsum, take_rows
from hast_jax.models.layers.mfb import pool
from hast_jax.models.part import MfbPart, Scorer
from hast_jax.models.text.base import States


class Generator(Scorer, MfbPart):
    weights_name: ClassVar[str] = "generator"
    generative: ClassVar[bool] = True

    def setup(self) -> None:
        words, factors = len(self.text.tokenizer), self.mfb_factors * self.mfb_size
        self.reader = self.text.reader(self.hidden_size, 1, self.dropout, name="lstm")
        self.context = self.arithmetic.dense(factors, use_bias=False)
        initializer = nn.initializers.lecun_normal()
        self.state = self.param("state", initializer, (self.hidden_size, factors))
        # The fused vector has unit length, not unit variance.
        shape = words, self.mfb_size
        self.word_vectors = self.param("word_vectors", nn.initializers.normal(1), shape)
        self.word_biases = self.param("word_biases", nn.initializers.zeros, (words,))

    def __call__(
        self, encoding: Encoding, replies: Sentences, embeddings: jax.Array, train: bool = False
    ) -> jax.Array:
        """Returns the log of Eq. 12 for each reply [B, T, N], its end included; -inf if blank."""
        contexts, start = self._per_round(encoding)

        def predict(hidden: jax.Array, round_index: jax.Array) -> tuple[jax.Array, jax.Array]:
            fused, logits = self._logits(hidden, take_rows(contexts, round_index))
            return fused, jax.nn.logsumexp(logits, axis=-1)

        def log_probability(predicted: tuple[jax.Array, jax.Array], word: jax.Array) -> jax.Array:
            fused, normalizer = predicted
            logit = exact_einsum("nl,nl->n", fused, take_rows(self.word_vectors, word))
            return logit + take_rows(self.word_biases, word) - normalizer

        read = self.reader(replies, embeddings, train, given=start)
        total = read.log_likelihoods(predict, log_probability, train)
        return jnp.where(replies.mask[..., 0], total, -jnp.inf)

    def generate(self, encoding: Encoding, embeddings: jax.Array, width: int, steps: int) -> Beams:
        """Returns the likeliest answers [B, T, width] that beam search finds."""
        contexts, start = self._per_round(encoding)
        read = self.reader.stepper()

        def step(states: States, words: jax.Array) -> tuple[States, jax.Array]:
            states = read(states, take_rows(embeddings, words))
            return states, jax.nn.log_softmax(self._logits(states[-1].hidden, contexts[:, None])[1])

        rounds = encoding.context.shape[:2]
        beams = beam_search(step, start, self.text.tokenizer, width, steps)
        return jax.tree.map(lambda part: part.reshape(*rounds, *part.shape[1:]), beams)

    def _per_round(self, encoding: Encoding) -> tuple[jax.Array, States]:
        """Returns the context's MFB factors and the reader's first state, as [B * T, ...]."""
        encoding.require_whole("The generative decoder")
        parts = self.context(encoding.context), (encoding.question,)
        return jax.tree.map(lambda part: part.reshape(-1, part.shape[-1]), parts)

    @nn.nowrap
    def _logits(self, hidden: jax.Array, context: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns the fused vector of Eq. 13, and each word's logit."""
        fused = pool(self.arithmetic.matmul(hidden, self.state), context, self.mfb_size)
        return fused, self.arithmetic.matmul(fused, self.word_vectors.T) + self.word_biases
