"""The whole model for VisDial: an encoder, a scorer, and perhaps the re-ranker."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.core.keys import wired
from hast_jax.data.batch import Batch, BatchLayout, Dialogs, EncoderInputs, Sentences
from hast_jax.models.encoders.base import Attention, Encoding
from hast_jax.models.heads.beam_search import Beams
from hast_jax.models.heads.repeats import Heard
from hast_jax.models.heads.reranker import merged_scores
from hast_jax.models.network import Network
from hast_jax.tasks.visdial.losses import DialogForward


class Ranker(Network):
    forward = DialogForward
    scorer: Any = wired()  # It is a CandidateScorer or a Generator.

    @property
    def encodes_answers(self) -> bool:
        return not self.scorer.generative

    @nn.nowrap
    def layout(
        self, *, training: bool, rerank: bool = True, rollouts: bool = False, **options: Any
    ) -> BatchLayout:
        reranks = rerank and self.reranker is not None
        if self.encodes_answers:
            options |= {"answers": training, "answer_markers": self.scorer.answer_markers}
        else:
            options |= {"true_replies": training, "replies": reranks or not training}
        return self.dialogs_layout(option_words=rollouts or reranks, **options)

    def __call__(
        self, batch: Batch, answer_vectors: jax.Array | None = None, rerank: bool = True
    ) -> list[jax.Array]:
        """Returns the scores [B, T, N] after each stage. They do not depend on the targets."""
        encoding = self.encode(batch.dialogs)
        if self.encodes_answers:
            vectors = (
                self.encode_answers(batch.answers) if answer_vectors is None else answer_vectors
            )
            first = self._option_scores(encoding.context, vectors, batch.options)
        else:
            first = self.reply_scores(encoding, batch.replies)
        if not (rerank and self.reranker):
            return [first]
        return [first, self.reranked(batch.dialogs, encoding, batch.option_words, first)]

    @nn.nowrap
    def _option_scores(self, context: jax.Array, vectors: jax.Array, options: Any) -> jax.Array:
        if self.arithmetic.wide:
            return self.scorer.scores(context, vectors, options)
        # One dialog's candidates stay in a CPU's cache, where a batch's take half a gigabyte.
        return jax.lax.map(
            lambda own: self.scorer.scores(own[0], vectors, own[1]), (context, options)
        )

    def reranked(
        self, dialogs: Dialogs, encoding: Encoding, option_words: Any, first: jax.Array
    ) -> jax.Array:
        """Returns the scores after both stages, given those of stage one."""
        assert self.reranker is not None
        chosen = self.reranker.best_options(first)
        words = jnp.take_along_axis(option_words, chosen[..., None], axis=2)
        second = self.rerank(dialogs, encoding, words, jnp.take_along_axis(first, chosen, axis=-1))
        return merged_scores(first, chosen, second)

    def generate(self, dialogs: Dialogs, *options: Any) -> tuple[Beams, jax.Array]:
        return self.search(dialogs, self.encode(dialogs), *options)

    def search(
        self, dialogs: Dialogs, encoding: Encoding, width: int, steps: int, rerank: bool
    ) -> tuple[Beams, jax.Array]:
        """Returns answers [B, T, width] from beam search, and their scores from the last stage."""
        beams = self.stage_one.generate(encoding, self.embeddings, width, steps)
        first = beams.log_probabilities
        return beams, self.rerank(dialogs, encoding, beams.words, first) if rerank else first

    def encode(self, dialogs: Dialogs, train: bool = False) -> Encoding:
        encoding = self.run_encoder(EncoderInputs(dialogs, self.embeddings), train)
        if self.reranker and self.reranker.reads_words:
            encoding = encoding._replace(heard=Heard.of(dialogs))
        # In a dot product this equals dropout on the candidates, one mask for a round's N.
        return encoding._replace(context=self.drop(encoding.context, deterministic=not train))

    def attention(self, batch: Batch) -> Attention:
        return self.encode(batch.dialogs).attention

    def encode_answers(self, answers: Sentences | None) -> jax.Array:
        return self.stage_one(answers, self.embeddings, self.encoder.context_size)

    def reply_scores(
        self, encoding: Encoding, replies: Sentences | None, train: bool = False
    ) -> jax.Array:
        return self.stage_one(encoding, replies, self.embeddings, train)

    def rerank(
        self,
        dialogs: Dialogs,
        encoding: Encoding,
        words: jax.Array,
        first: jax.Array,
        train: bool = False,
    ) -> jax.Array:
        """Returns stage two's scores of the answers `words` [B, T, top, L], given stage one's."""
        assert self.reranker is not None
        return self.reranker(EncoderInputs(dialogs, self.embeddings), encoding, words, first, train)
