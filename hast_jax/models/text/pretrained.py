"""The text encoder of a published BERT or RoBERTa model."""

import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hast_jax.core.keys import wired
from hast_jax.core.padding import PAD, Array, pad_rows
from hast_jax.data.batch import Packer, Sentences
from hast_jax.data.settings import DataSettings
from hast_jax.data.trunk import TrunkShape
from hast_jax.errors import UserError
from hast_jax.models.text.base import Reader, TextEncoder
from hast_jax.models.text.sentence_vectors import SentenceVectors
from hast_jax.models.transformer.bert import Bert, load_bert
from hast_jax.pretrained.pieces import PieceTokenizer
from hast_jax.pretrained.weights import Params


class PlainSentences(Sentences):
    ids: Array

    def tokens(self) -> jax.Array:
        return jnp.asarray(self.ids)


class AnswerSizes(NamedTuple):
    answers: int
    pieces: int


class EmbeddedAnswers(Sentences):
    """Answers as the published model has embedded them, and their pieces without padding."""

    vectors: Array  # [S, 2 * width] from `SentenceVectors`
    pieces: Array  # [P] the ids of one answer after another
    owners: Array  # [P] the answer of each piece, or S for padding

    def sizes(self) -> AnswerSizes:
        return AnswerSizes(len(self.vectors), len(self.pieces))

    def padded(self, sizes: AnswerSizes) -> EmbeddedAnswers:
        return EmbeddedAnswers(
            pad_rows(self.vectors, sizes.answers),
            pad_rows(self.pieces, sizes.pieces),
            pad_rows(self.owners, sizes.pieces, fill=sizes.answers),
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainedText(TextEncoder):
    """Its shared weights are the whole transformer, which the encoder and the re-ranker run."""

    weights_name: ClassVar[str] = "pretrained"
    needs_pretrained: ClassVar[bool] = True
    tokenizer: PieceTokenizer
    data: DataSettings
    keeps_padding: bool = wired(False)

    @functools.cached_property
    def trunk(self) -> TrunkShape:
        return TrunkShape.of(self.tokenizer, self.data)

    @functools.cached_property
    def bert(self) -> Bert:
        return Bert.of(self.tokenizer.published, self.arithmetic)

    @functools.cached_property
    def sentence_vectors(self) -> SentenceVectors:
        return SentenceVectors(self.tokenizer)

    def initial_embeddings(self, key: jax.Array) -> Any:
        """Returns zeros, since a compiled function would keep the real weights as constants."""
        return jax.tree.map(jnp.zeros_like, self._shapes)

    @functools.cached_property
    def _shapes(self) -> Params:
        return self.bert.shapes()

    def published_weights(self) -> Params:
        return load_bert(self.tokenizer.published)

    def run(
        self,
        weights: Params,
        *inputs: Any,
        dropout: float = 0.0,
        key: jax.Array | None = None,
        **more: Any,
    ) -> Any:
        """Calls `Bert`. It is a pure function, so that it can stand in a loop."""
        bert, keys = self.bert.clone(dropout=dropout), {} if key is None else {"dropout": key}
        return bert.apply({"params": weights}, *inputs, **more, rngs=keys)

    def reader(self, size: int, layers: int, dropout: float = 0, name: str | None = None) -> Reader:
        raise UserError("model.text=pretrained has no readers. Its parts read the dialog's trunk.")

    def pack(self, words: np.ndarray) -> PlainSentences:
        return PlainSentences(words)

    def expect_answers(self, words: np.ndarray) -> None:
        self.sentence_vectors.remember(words)

    def pack_answers(self, words: np.ndarray, most: int) -> EmbeddedAnswers:
        owners, places = np.nonzero(words != PAD)
        vectors = self.sentence_vectors(words)
        packed = EmbeddedAnswers(vectors, words[owners, places], owners.astype(np.int32))
        return packed.padded(AnswerSizes(len(words), words.size)) if self.keeps_padding else packed

    def for_one_dialog(self) -> Packer:
        return dataclasses.replace(self, keeps_padding=True)
