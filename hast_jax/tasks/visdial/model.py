"""The whole model for VisDial: an encoder, a decoder, and perhaps the re-ranker."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.data.batch import Answers, Batch, BatchLayout, Dialogs, EncoderInputs
from hast_jax.models.encoders.base import Attention, Encoding
from hast_jax.models.heads.beam_search import Beams
from hast_jax.models.heads.candidates import CandidateEncoder, score_options
from hast_jax.models.heads.generator import Generator
from hast_jax.models.heads.reranker import Reranker, merged_scores
from hast_jax.models.network import Network
from hast_jax.models.text.lstm.plan import Array, Plan


class Ranker(Network):
    def setup(self) -> None:
        super().setup()
        settings = self.settings
        if settings.generative:
            self.generator = Generator(settings, self.vocabulary_size)
        else:
            self.candidates = CandidateEncoder(settings)
        if settings.reranker:
            self.reranker = Reranker(settings)

    @nn.nowrap
    def layout(
        self, *, training: bool, rerank: bool = True, hast: bool = False, **options: Any
    ) -> BatchLayout:
        settings = self.settings
        reranks = rerank and settings.reranker
        return self.dialogs_layout(
            option_words=hast or reranks,
            answers=training and not settings.generative,
            answer_markers=settings.answer_markers,
            true_replies=training and settings.generative,
            replies=(reranks or not training) and settings.generative,
            **options,
        )

    def __call__(
        self, batch: Batch, answer_vectors: jax.Array | None = None, rerank: bool = True
    ) -> list[jax.Array]:
        """The scores [B, T, N] after each stage. They do not depend on the targets."""
        encoding = self.encode(batch.dialogs)
        if self.settings.generative:
            assert batch.replies is not None
            first = self.reply_scores(encoding, batch.replies)
        else:
            if answer_vectors is None:
                assert batch.answers is not None
                answer_vectors = self.encode_answers(batch.answers)
            first = self.option_scores(encoding.context, answer_vectors, batch.options)
        if not (rerank and self.settings.reranker):
            return [first]
        assert batch.option_words is not None
        return [first, self.reranked(batch.dialogs, encoding, batch.option_words, first)]

    def reranked(
        self, dialogs: Dialogs, encoding: Encoding, option_words: Array, first: jax.Array
    ) -> jax.Array:
        """The scores after both stages, from stage one's."""
        _, chosen = jax.lax.top_k(first, min(self.settings.rerank_top, first.shape[-1]))
        return merged_scores(first, chosen, self.rerank(dialogs, encoding, option_words, chosen))

    def generate(self, dialogs: Dialogs, *options: Any) -> tuple[Beams, jax.Array]:
        return self.search(dialogs, self.encode(dialogs), *options)

    def search(
        self, dialogs: Dialogs, encoding: Encoding, width: int, steps: int, rerank: bool
    ) -> tuple[Beams, jax.Array]:
        """Answers [B, T, width] from beam search, and their scores from the last stage."""
        beams = self.generator.generate(encoding, self.embeddings, width, steps)
        if not rerank:
            return beams, beams.log_probabilities
        return beams, self.reranker(EncoderInputs(dialogs, self.embeddings), encoding, beams.words)

    def encode(self, dialogs: Dialogs, train: bool = False) -> Encoding:
        encoding = self.encoder(EncoderInputs(dialogs, self.embeddings), train)
        # In a dot product this equals dropout on the candidates, one mask for a round's N.
        return encoding._replace(context=self.drop(encoding.context, deterministic=not train))

    def attention(self, batch: Batch) -> Attention:
        return self.encode(batch.dialogs).attention

    def encode_answers(self, answers: Answers) -> jax.Array:
        return self.candidates(answers, self.embeddings)

    @nn.nowrap
    def option_scores(self, context: jax.Array, vectors: jax.Array, options: Array) -> jax.Array:
        return score_options(context / self.settings.temperature, vectors, options)

    def reply_scores(self, encoding: Encoding, replies: Plan, train: bool = False) -> jax.Array:
        return self.generator(encoding, replies, self.embeddings, train)

    def rerank(
        self,
        dialogs: Dialogs,
        encoding: Encoding,
        option_words: Array,
        chosen: jax.Array,
        train: bool = False,
    ) -> jax.Array:
        """Stage two's scores of the options `chosen` [B, T, top]."""
        words = jnp.take_along_axis(option_words, chosen[..., None], axis=2)
        return self.reranker(EncoderInputs(dialogs, self.embeddings), encoding, words, train)
