"""What can be told of a split's rows of tokens without reading a dialog."""

import numpy as np

from hast_jax.data.size_classes import without_rare
from hast_jax.data.split import Split
from hast_jax.data.trunk import FRAME_TOKENS, LENGTH_STEP, TrunkShape
from hast_jax.pretrained.pieces import PieceTokenizer

# Fewer dialogs of one length would not repay its compilation.
_FEWEST_DIALOGS = 128
_TEMPLATE_TOKENS = 10  # A chat template puts about so many around a round.


def padded_lengths(split: Split, shape: TrunkShape, withhold: str) -> np.ndarray:
    """Returns for each dialog one of a few lengths, which its trunk does not pass."""
    questions, contexts = split.token_counts("questions"), _contexts(split, shape)
    turns = (questions + np.maximum(split.token_counts("answers"), 1)) * (questions > 0)
    text = turns.max(axis=1) if withhold == "history" else turns.sum(axis=1)
    # A dialog of several windows has each round at most twice.
    lengths = contexts + text * np.where(contexts + text > shape.room, 2, 1)
    if split.images:
        lengths += split.images.region_counts(split.image_ids)
    return _in_steps(lengths)


def chat_lengths(split: Split) -> np.ndarray:
    """Returns for each dialog one of a few lengths, near that of its tokens for a chat model."""
    said = sum(
        split.token_counts(pool).sum(axis=1) for pool in ("captions", "questions", "answers")
    )
    return _in_steps(said + _TEMPLATE_TOKENS * split.lengths)


def _in_steps(lengths: np.ndarray) -> np.ndarray:
    steps = np.maximum(LENGTH_STEP, 2 ** (np.log2(lengths - 1).astype(int) - 2))
    return without_rare(lengths + -lengths % steps, _FEWEST_DIALOGS)


def rounds_past_positions(split: Split) -> int:
    """Counts the rounds that lose the oldest of their history to a pretrained model's limit."""
    if not isinstance(split.tokenizer, PieceTokenizer):
        return 0
    questions, answers = split.token_counts("questions"), split.token_counts("answers")
    shape = TrunkShape.of(split.tokenizer, split.settings)
    asked = _contexts(split, shape)[:, None] + np.cumsum(questions + answers, axis=1) - answers
    return int(np.sum((asked > shape.room) & (questions > 0)))


def _contexts(split: Split, shape: TrunkShape) -> np.ndarray:
    names = shape.class_words(map(split.classes, split.image_ids.tolist()))
    return FRAME_TOKENS + np.count_nonzero(names, axis=1) + split.token_counts("captions")[:, 0]
