"""What every dialog encoder is built on, and what it hands to the stages after it."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax

from hast_jax.core.keys import at_least
from hast_jax.errors import UserError
from hast_jax.models.layers.regions import RegionEncoder
from hast_jax.models.part import Part
from hast_jax.models.text.base import ReaderState


class Attention(NamedTuple):
    """Each round's weights, where the encoder has that kind of attention."""

    regions: jax.Array | None = None  # [B, T, R]
    history: jax.Array | None = None  # [B, T, T] over the caption and the earlier rounds
    words: jax.Array | None = None  # [B, T, L] of the question


class Encoding(NamedTuple):
    """Ranking needs the context alone; the next four serve generating and re-ranking."""

    context: jax.Array  # [B, T, D], or l wide from the MFB encoder
    history: jax.Array  # [B, T, D] as the encoder attended it
    question: ReaderState  # [B, T, D] after the last word
    regions: jax.Array  # [B, R, D]
    region_mask: jax.Array  # [B, R]
    attention: Attention = Attention()
    heard: Any = None  # The network adds the dialog's words, if its re-ranker reads them.
    # Only a pretrained transformer gives the last two, which its re-ranker hangs branches on.
    forks: Any = None  # [B, T] where each question ends in the trunk
    past: Any = None  # the trunk's keys and values

    @classmethod
    def of(cls, context: jax.Array) -> Encoding:
        """Returns the encoding of an encoder that serves neither generating nor re-ranking."""
        return cls(context, None, None, None, None)  # type: ignore[arg-type]

    def require_whole(self, user: str) -> None:
        if self.history is None:
            raise UserError(f"{user} needs a whole Encoding, but the encoder gives only a context.")


class DialogEncoder(Part):
    """Called with `(EncoderInputs, train)`, it returns an `Encoding`.

    A layer that an encoder never calls has no weights.
    """

    reads_transcript: ClassVar[bool] = False
    reranker_name: ClassVar[str] = "synergistic"  # The key model.reranker turns that part on.
    lstm_layers: int = at_least(1, default=2)
    hears_answers: bool = True
    marks_own_answers: bool = False

    @property
    def context_size(self) -> int | None:
        """Returns the width that candidates must be projected to, if they must be."""
        return None

    def setup(self) -> None:
        sizes = self.hidden_size, self.lstm_layers, self.dropout
        self.regions = RegionEncoder(self.arithmetic, self.hidden_size)
        self.question_reader = self.text.reader(*sizes, name="question_lstm")
        self.history_reader = self.text.reader(*sizes, name="history_lstm")
        self.drop = nn.Dropout(self.dropout)
