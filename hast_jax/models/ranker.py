"""The whole model: word embeddings, an encoder, a decoder, and perhaps the re-ranker."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.data.batch import Answers, Batch, BatchLayout, Dialogs, EncoderInputs
from hast_jax.data.prefix_tree import Array, PrefixTree
from hast_jax.models.beam_search import Beams
from hast_jax.models.candidates import CandidateEncoder, score_options
from hast_jax.models.encoding import Encoding
from hast_jax.models.generator import Generator
from hast_jax.models.hacan import Hacan
from hast_jax.models.late_fusion import LateFusion
from hast_jax.models.reranker import Reranker, merged_scores
from hast_jax.models.two_hop import Hciae, MfbEncoder
from hast_jax.settings import ModelSettings

Params = dict[str, Any]

ENCODERS = {"hacan": Hacan, "mfb": MfbEncoder, "hciae": Hciae, "late_fusion": LateFusion}


class Ranker(nn.Module):
    """Works with any encoder from `(EncoderInputs, train)` to an `Encoding`."""

    encoder: nn.Module
    settings: ModelSettings
    vocabulary_size: int

    def setup(self) -> None:
        settings = self.settings
        shape = self.vocabulary_size, settings.embedding_size
        self.embeddings = self.param("embeddings", nn.initializers.normal(0.3), shape)
        self.drop = nn.Dropout(settings.dropout)
        if settings.generative:
            self.generator = Generator(settings, self.vocabulary_size)
        else:
            self.candidates = CandidateEncoder(settings)
        if settings.reranker:
            self.reranker = Reranker(settings)

    @nn.nowrap
    def dialogs_layout(self, **options: Any) -> BatchLayout:
        """What a batch must hold for the encoder."""
        return BatchLayout(transcript=getattr(self.encoder, "reads_transcript", False), **options)

    @nn.nowrap
    def layout(self, *, training: bool, rerank: bool = True, **options: Any) -> BatchLayout:
        """The same for the whole model."""
        settings = self.settings
        scores_all = not training or (rerank and settings.reranker)
        return self.dialogs_layout(
            answers=training and not settings.generative,
            answer_markers=settings.answer_markers,
            true_replies=training and settings.generative,
            replies=scores_all and settings.generative,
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
        _, chosen = jax.lax.top_k(first, min(self.settings.rerank_top, first.shape[-1]))
        return [first, merged_scores(first, chosen, self.rerank(batch, encoding, chosen))]

    def generate(
        self, dialogs: Dialogs, width: int, steps: int, rerank: bool
    ) -> tuple[Beams, jax.Array]:
        """Answers [B, T, width] from beam search, and their scores from the last stage."""
        encoding = self.encode(dialogs)
        beams = self.generator.generate(encoding, self.embeddings, width, steps)
        if not rerank:
            return beams, beams.log_probabilities
        return beams, self.reranker(EncoderInputs(dialogs, self.embeddings), encoding, beams.words)

    def encode(self, dialogs: Dialogs, train: bool = False) -> Encoding:
        encoding = self.encoder(EncoderInputs(dialogs, self.embeddings), train)
        # In a dot product this equals dropout on the candidates, one mask for a round's N.
        return encoding._replace(context=self.drop(encoding.context, deterministic=not train))

    def encode_answers(self, answers: Answers) -> jax.Array:
        return self.candidates(answers, self.embeddings)

    @nn.nowrap
    def option_scores(self, context: jax.Array, vectors: jax.Array, options: Array) -> jax.Array:
        return score_options(context / self.settings.temperature, vectors, options)

    def reply_scores(
        self, encoding: Encoding, replies: PrefixTree, train: bool = False
    ) -> jax.Array:
        return self.generator(encoding, replies, self.embeddings, train)

    def rerank(
        self, batch: Batch, encoding: Encoding, chosen: jax.Array, train: bool = False
    ) -> jax.Array:
        """Stage two's scores of the options `chosen` [B, T, top]."""
        words = jnp.take_along_axis(batch.option_words, chosen[..., None], axis=2)
        return self.reranker(EncoderInputs(batch.dialogs, self.embeddings), encoding, words, train)


def build_ranker(settings: ModelSettings, vocabulary_size: int) -> Ranker:
    return Ranker(ENCODERS[settings.encoder](settings), settings, vocabulary_size)
