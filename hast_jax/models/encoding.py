"""What every encoder hands to the stages after it."""

from typing import NamedTuple

import jax

from hast_jax.models.lstm import LstmState


class Encoding(NamedTuple):
    """Ranking needs the context alone; the rest serves the generative decoder and the re-ranker."""

    context: jax.Array  # [B, T, D], or l wide from the MFB encoder
    history: jax.Array  # [B, T, D] as the encoder attended it
    question: LstmState  # [B, T, D] after the last word
    regions: jax.Array  # [B, R, D]
    region_mask: jax.Array  # [B, R]
