"""What one device gets for one step. Sizes that vary from batch to batch can be padded."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from hast_jax.data.prefix_tree import Array, PrefixTree, TreeSizes, build_tree, pad_rows
from hast_jax.data.vocabulary import PAD
from hast_jax.tfds_builders.visdial_files import NONE

__all__ = ["NONE", "Answers", "Batch", "BatchLayout", "Dialogs", "EncoderInputs", "Regions"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class BatchLayout:
    """Which optional parts a model needs; the flags are named after them."""

    transcript: bool = False
    answers: bool = False
    answer_markers: bool = False  # START and END around each of `answers`
    true_replies: bool = False
    replies: bool = False
    relevances: bool = False  # Then only annotated rounds have options and targets.
    withhold: str = ""  # "image" or "history"; see `make_batch`


class Regions(NamedTuple):
    features: Array  # [B, R, F]
    mask: Array  # [B, R]


class Dialogs(NamedTuple):
    """What an encoder may read. It must not show round t any history row past row t."""

    regions: Regions | None
    questions: PrefixTree  # [B, T, L]
    history: PrefixTree  # [B, T, L]: the caption, then each earlier question with its answer
    round_mask: Array  # [B, T]
    transcript: PrefixTree | None = None  # [B, T, L]: rows 0 to t as one text, END after each pair


class EncoderInputs(NamedTuple):
    dialogs: Dialogs
    embeddings: jax.Array  # [V, E]


class AnswerSizes(NamedTuple):
    tree: TreeSizes
    sentences: int
    positions: int


class Answers(NamedTuple):
    """Distinct candidate answers."""

    tree: PrefixTree  # [S, L]
    positions: Array  # [words] where the flattened `tree.paths` holds a word; then out of range

    @classmethod
    def plan(cls, tokens: np.ndarray, width: int) -> "Answers":
        return cls(build_tree(tokens, width), np.flatnonzero(tokens != PAD).astype(np.int32))

    def sizes(self) -> AnswerSizes:
        return AnswerSizes(self.tree.sizes(), len(self.tree.paths), len(self.positions))

    def padded(self, sizes: AnswerSizes) -> "Answers":
        tree = self.tree.padded(sizes.tree)
        paths = pad_rows(tree.paths, sizes.sentences)
        positions = pad_rows(self.positions, sizes.positions, fill=paths.size)
        return Answers(tree._replace(paths=paths), positions)


class Batch(NamedTuple):
    """Replies are answers with START and END that continue from their round's state."""

    dialogs: Dialogs
    ids: Array  # [B] places in the split
    options: Array  # [B, T, N] each candidate's place among the answers, or NONE
    option_words: Array  # [B, T, N, L]
    targets: Array  # [B, T] the true answer's place among the options, or NONE
    answers: Answers | None = None  # None in evaluation, which encodes the split's answers once
    true_replies: PrefixTree | None = None  # [B, T, 1, L]
    replies: PrefixTree | None = None  # [B, T, N, L]
    relevances: Array | None = None  # [B, T, N]

    def sizes(self) -> list[Any]:
        """Those of each plan in the batch."""
        return [part.sizes() for part in jax.tree.leaves(self, _is_plan) if _is_plan(part)]

    def padded(self, sizes: list[Any]) -> "Batch":
        remaining = iter(sizes)

        def pad(part: Any) -> Any:
            return part.padded(next(remaining)) if _is_plan(part) else part

        return jax.tree.map(pad, self, is_leaf=_is_plan)


def _is_plan(part: object) -> bool:
    return isinstance(part, PrefixTree | Answers)
