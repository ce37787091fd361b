"""The discriminative model: an encoder, a candidate encoder, and their word embeddings."""

from typing import Any

import flax.linen as nn
import jax

from hast_jax.data.batch import Answers, Batch, Dialogs, EncoderInputs
from hast_jax.models.candidates import CandidateEncoder, score_options
from hast_jax.models.hacan import Hacan
from hast_jax.settings import ModelSettings

Params = dict[str, Any]


class Ranker(nn.Module):
    """Scores candidates with any encoder from `(EncoderInputs, train)` to [B, T, D]."""

    encoder: nn.Module
    vocabulary_size: int
    embedding_size: int
    hidden_size: int
    dropout: float

    def setup(self) -> None:
        shape = self.vocabulary_size, self.embedding_size
        self.embeddings = self.param("embeddings", nn.initializers.normal(0.3), shape)
        self.candidates = CandidateEncoder(self.hidden_size)
        self.drop = nn.Dropout(self.dropout)

    def __call__(self, batch: Batch, train: bool = False) -> tuple[jax.Array, jax.Array]:
        """Scores [B, T, N], and the vectors [S, D] of the batch's answers."""
        assert batch.answers is not None
        vectors = self.encode_answers(batch.answers)
        return score_options(self.encode(batch.dialogs, train), vectors, batch.options), vectors

    def encode_answers(self, answers: Answers) -> jax.Array:
        return self.candidates(answers, self.embeddings)

    def encode(self, dialogs: Dialogs, train: bool = False) -> jax.Array:
        encodings = self.encoder(EncoderInputs(dialogs, self.embeddings), train)
        # In a dot product this equals dropout on the candidates, one mask for a round's N.
        return self.drop(encodings, deterministic=not train)


def build_ranker(settings: ModelSettings, vocabulary_size: int) -> Ranker:
    return Ranker(
        encoder=Hacan(settings),
        vocabulary_size=vocabulary_size,
        embedding_size=settings.embedding_size,
        hidden_size=settings.hidden_size,
        dropout=settings.dropout,
    )
