"""What one device gets for one step. Sizes that vary from batch to batch can be padded."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from hast_jax.models.text.lstm.plan import Array, Plan, pad_rows
from hast_jax.models.text.lstm.prefix_levels import build_levels
from hast_jax.models.text.lstm.prefix_tree import build_tree
from hast_jax.models.text.lstm.sentence_table import build_table


@dataclasses.dataclass(frozen=True, kw_only=True)
class BatchLayout:
    """Which optional parts a model needs; the flags are named after them."""

    dense: bool = False  # sentences as tables, not as prefix trees
    wide: bool = False  # for wide steps; see `hast_jax.step_shape`
    transcript: bool = False
    option_words: bool = False
    answers: bool = False
    answer_markers: bool = False  # START and END around each of `answers`
    true_replies: bool = False
    replies: bool = False
    relevances: bool = False  # Then only annotated rounds have options and targets.
    withhold: str = ""  # "image", "history" or "answers"; see `make_batch`

    def plan(self, tokens: np.ndarray, width: int, starts: np.ndarray | None = None) -> Plan:
        """Plans a few sentences for each round. They share too little to repay a wide tree."""
        if self.dense or self.wide:
            return build_table(tokens, starts)
        return build_tree(tokens, width, starts)

    def plan_candidates(
        self, tokens: np.ndarray, width: int, starts: np.ndarray | None = None
    ) -> Plan:
        if self.wide and not self.dense:
            return build_levels(tokens, starts)
        return self.plan(tokens, width, starts)


class Regions(NamedTuple):
    features: Array  # [B, R, F]
    mask: Array  # [B, R]


class Dialogs(NamedTuple):
    """What an encoder may read. It must not show round t any history row past row t.

    In a game, a round's question ends in its answer, and the transcript has that round too.
    """

    regions: Regions | None
    questions: Plan  # [B, T, L]
    history: Plan  # [B, T, L]: the caption, then each earlier question with its answer
    round_mask: Array  # [B, T]
    transcript: Plan | None = None  # [B, T, L]: rows 0 to t as one text, END after each pair


class EncoderInputs(NamedTuple):
    dialogs: Dialogs
    embeddings: jax.Array  # [V, E]


class AnswerSizes(NamedTuple):
    plan: Any
    sentences: int
    positions: int


class Answers(NamedTuple):
    """Distinct candidate answers."""

    plan: Plan  # [S, L]
    positions: Array  # [words] where the flattened `plan.paths` holds a word; then out of range

    @classmethod
    def of(cls, plan: Plan) -> Answers:
        return cls(plan, np.flatnonzero(plan.mask).astype(np.int32))

    def sizes(self) -> AnswerSizes:
        return AnswerSizes(self.plan.sizes(), len(self.plan.paths), len(self.positions))

    def padded(self, sizes: AnswerSizes) -> Answers:
        plan = self.plan.padded(sizes.plan)
        paths = pad_rows(plan.paths, sizes.sentences)
        positions = pad_rows(self.positions, sizes.positions, fill=paths.size)
        return Answers(plan.replace(paths=paths), positions)


class Games(NamedTuple):
    categories: Array  # [B, N]
    boxes: Array  # [B, N, 8]
    answers: Array  # [B, T] Yes, No or N/A, as a place in the next two
    answer_words: Array  # [3, 1]
    answer_shares: Array  # [3] in the split


class Batch(NamedTuple):
    """Replies are answers with START and END that continue from their round's state.

    A game has one round of options, its objects.
    """

    dialogs: Dialogs
    ids: Array  # [B] places in the split
    options: Array  # [B, T, N] each candidate's place among the answers, or NONE
    targets: Array  # [B, T] the true answer's place among the options, or NONE
    option_words: Array | None = None  # [B, T, N, L]
    answers: Answers | None = None  # None in evaluation, which encodes the split's answers once
    true_replies: Plan | None = None  # [B, T, 1, L]
    replies: Plan | None = None  # [B, T, N, L]
    relevances: Array | None = None  # [B, T, N]
    games: Games | None = None

    def sizes(self) -> list[Any]:
        return sizes_of(self)

    def padded(self, sizes: list[Any]) -> Batch:
        return padded_to(self, sizes)


def sizes_of(parts: Any) -> list[Any]:
    """Those of each plan in a pytree."""
    return [part.sizes() for part in jax.tree.leaves(parts, _is_plan) if _is_plan(part)]


def padded_to(parts: Any, sizes: list[Any]) -> Any:
    remaining = iter(sizes)

    def pad(part: Any) -> Any:
        return part.padded(next(remaining)) if _is_plan(part) else part

    return jax.tree.map(pad, parts, is_leaf=_is_plan)


def _is_plan(part: object) -> bool:
    return isinstance(part, Plan | Answers)
