"""What the shipped encoders are built on, and what every encoder hands to the stages after it."""

from typing import NamedTuple

import flax.linen as nn
import jax

from hast_jax.models.layers.regions import RegionEncoder
from hast_jax.models.text.lstm.cell import LstmState
from hast_jax.models.text.lstm.reader import SentenceEncoder
from hast_jax.recipes.settings import ModelSettings


class Attention(NamedTuple):
    """Each round's weights, where the encoder has that kind of attention."""

    regions: jax.Array | None = None  # [B, T, R]
    history: jax.Array | None = None  # [B, T, T] over the caption and the earlier rounds
    words: jax.Array | None = None  # [B, T, L] of the question


class Encoding(NamedTuple):
    """Ranking needs the context alone; the next four serve generating and re-ranking."""

    context: jax.Array  # [B, T, D], or l wide from the MFB encoder
    history: jax.Array  # [B, T, D] as the encoder attended it
    question: LstmState  # [B, T, D] after the last word
    regions: jax.Array  # [B, R, D]
    region_mask: jax.Array  # [B, R]
    attention: Attention = Attention()

    @classmethod
    def of(cls, context: jax.Array) -> Encoding:
        """For an encoder that only ranks."""
        return cls(context, None, None, None, None)  # type: ignore[arg-type]


class DialogEncoder(nn.Module):
    """A part that an encoder never calls has no weights."""

    settings: ModelSettings

    def setup(self) -> None:
        settings, size = self.settings, self.settings.hidden_size
        self.regions = RegionEncoder(size)
        self.question_lstm = SentenceEncoder(size, settings.lstm_layers, settings.dropout)
        self.history_lstm = SentenceEncoder(size, settings.lstm_layers, settings.dropout)
        self.drop = nn.Dropout(settings.dropout)
