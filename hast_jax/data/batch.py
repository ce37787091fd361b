"""What one device gets for one step. Sizes that vary from batch to batch can be padded."""

from typing import NamedTuple

import jax
import numpy as np

from hast_jax.data.prefix_tree import Array, PrefixTree, TreeSizes, build_tree, pad_rows
from hast_jax.data.vocabulary import PAD
from hast_jax.tfds_builders.visdial_files import NONE

__all__ = ["NONE", "Answers", "Batch", "Dialogs", "EncoderInputs", "Regions"]


class Regions(NamedTuple):
    features: Array  # [B, R, F]
    mask: Array  # [B, R]


class Dialogs(NamedTuple):
    """What an encoder may read. It must not show round t any history row past row t."""

    regions: Regions | None
    questions: PrefixTree  # [B, T, L]
    history: PrefixTree  # [B, T, L]: the caption, then each earlier question with its answer
    round_mask: Array  # [B, T]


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


class BatchSizes(NamedTuple):
    questions: TreeSizes
    history: TreeSizes
    answers: AnswerSizes | None


class Batch(NamedTuple):
    dialogs: Dialogs
    answers: Answers | None  # None in evaluation, which encodes the split's answers once
    options: Array  # [B, T, N] each candidate's place among the answers, or NONE
    targets: Array  # [B, T] the true answer's place among the options, or NONE

    def sizes(self) -> BatchSizes:
        answers = self.answers.sizes() if self.answers else None
        return BatchSizes(self.dialogs.questions.sizes(), self.dialogs.history.sizes(), answers)

    def padded(self, sizes: BatchSizes) -> "Batch":
        dialogs = self.dialogs._replace(
            questions=self.dialogs.questions.padded(sizes.questions),
            history=self.dialogs.history.padded(sizes.history),
        )
        answers = self.answers.padded(sizes.answers) if self.answers and sizes.answers else None
        return self._replace(dialogs=dialogs, answers=answers)
