"""A dialog as one row of tokens, the trunk, from which a transformer reads all rounds at once.

The row starts with the context: the regions, `[CLS]`, the class names, `[SEP]`, the caption and
`[SEP]`. Each question and its answer follow. A token sees the context, the earlier turns and its
own turn, and never a later one.

A dialog that outgrows the model's positions goes on in a new window, later in the same row. A
window repeats the newest rounds at the first positions after the context, and sees no other window.
"""

import collections
import enum
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hast_jax.core.padding import NONE, PAD, Array, stacked
from hast_jax.data.settings import DataSettings
from hast_jax.errors import UserError
from hast_jax.pretrained.pieces import PieceTokenizer

FRAME_TOKENS = 3  # The context has this many tokens besides its texts and regions.
LENGTH_STEP = 32


class Role(enum.IntEnum):
    CONTEXT = 0
    REGION = 1
    QUESTION = 2
    ANSWER = 3


class Trunk(NamedTuple):
    """A slot is a place in a row. The token at slot i sees the slots `firsts[i]` to `ends[i]`."""

    ids: Array  # [B, S] PAD at a region's slot
    positions: Array  # [B, S]
    roles: Array  # [B, S]
    firsts: Array  # [B, S] where the token's window starts
    ends: Array  # [B, S] where its turn ends
    rounds: Array  # [B, S] the round that it belongs to, or NONE
    read: Array  # [B, S] whether it is among the tokens that make its round's output
    context_ends: Array  # [B]
    # [B, 2, T, 3] where each round's question, answer and window end, and then the same for the
    # round's repetition in the next window. All three are 0 where there is no such round.
    forks: Array


class TrunkShape(NamedTuple):
    """What a model and a batch's layout fix about a trunk."""

    tokenizer: PieceTokenizer
    room: int  # A window's last question ends by this position, so that any answer fits after it.
    names_length: int
    step: int = LENGTH_STEP  # Rows are padded to a multiple of this.

    @classmethod
    def of(cls, tokenizer: PieceTokenizer, data: DataSettings) -> TrunkShape:
        positions, room = (
            tokenizer.published.positions,
            tokenizer.published.positions - data.answer_length,
        )
        if FRAME_TOKENS + 2 * data.caption_length + data.question_length > room:
            raise UserError(
                f"model.pretrained has {positions} positions, which cannot hold class names, a "
                "caption and one round. Lower data.caption_length, or the other two lengths."
            )
        return cls(tokenizer, room, data.caption_length)

    def class_words(self, images: Iterable[Sequence[str]]) -> np.ndarray:
        """Returns the ids [images, L] of each image's classes, written as in "2 person, 1 dog"."""

        def listed(classes: Sequence[str]) -> str:
            counts = collections.Counter(sorted(classes)).most_common()
            return ", ".join(f"{count} {name}" for name, count in counts)

        pool = self.tokenizer.encode(list(map(listed, images)))
        ids = self.tokenizer.table(pool, self.names_length)[:-1]
        return np.where(np.diff(pool.offsets)[:, None] > 0, ids, PAD)


def build_trunk(
    shape: TrunkShape,
    region_counts: np.ndarray,
    names: np.ndarray,
    captions: np.ndarray,
    questions: np.ndarray,
    answers: np.ndarray,
    read: Role,
) -> Trunk:
    """Takes names and captions [B, L], and questions and answers [B, T, L].

    `read` says which of a round's turns makes its output.
    """
    start, end = (
        np.full((len(captions), 1), own) for own in (shape.tokenizer.start, shape.tokenizer.end)
    )
    contexts = np.concatenate([start, names, end, captions, end], axis=1)
    turns = np.zeros((*questions.shape[:2], 2, max(questions.shape[2], answers.shape[2])), np.int32)
    turns[:, :, 0, : questions.shape[2]], turns[:, :, 1, : answers.shape[2]] = questions, answers
    rows = [
        _row(regions, context[context != PAD], own, shape.room, read)
        for regions, context, own in zip(region_counts, contexts, turns, strict=True)
    ]
    longest = max(len(row.ids) for row in rows)
    length = longest + -longest % shape.step

    def of_all_rows(field: str) -> np.ndarray:
        values = [getattr(row, field) for row in rows]
        if field in ("context_ends", "forks"):
            return np.array(values, np.int32)
        table = stacked(values, (len(rows), length), NONE if field == "rounds" else 0)
        return table.astype(bool) if field == "read" else table

    return Trunk._make(map(of_all_rows, Trunk._fields))


def windows(lengths: np.ndarray, room: int) -> Iterator[tuple[int, int, int]]:
    """Yields each window's first repeated round, its first new round, and the round after its last.

    `lengths` [T, 2] are those of each question and answer, and `room` is what the context leaves.
    Where a round stands depends on no later token than its question's.
    """
    before = np.cumulative_sum(lengths.sum(axis=1), include_initial=True)
    asked, rounds = before[:-1] + lengths[:, 0], np.count_nonzero(lengths[:, 0])
    repeated = new = 0
    while new < rounds:
        stop = max(int(np.searchsorted(asked[:rounds], before[repeated] + room, "right")), new + 1)
        yield repeated, new, stop
        if stop < rounds:
            # Repeating only half the room keeps the windows few. No round is repeated twice.
            repeated = min(max(int(np.searchsorted(before, asked[stop] - room // 2)), new), stop)
        new = stop


def _row(regions: int, context: np.ndarray, turns: np.ndarray, room: int, read: Role) -> Trunk:
    """Returns one dialog's trunk, without a batch axis. `turns` is [T, 2, L]."""
    lengths, slot = (turns != PAD).sum(axis=-1), regions + len(context)
    zeros, text = np.zeros(slot, int), np.arange(slot) >= regions
    ids, positions = np.pad(context, (regions, 0)), np.maximum(np.arange(slot) - regions, 0)
    roles = np.where(text, Role.CONTEXT, Role.REGION)
    parts = [(ids, positions, roles, zeros, zeros, zeros + NONE, zeros)]
    context_end, forks = slot, np.zeros((2, len(turns), 3), int)
    for repeated, new, stop in windows(lengths, room - len(context)):
        own, sizes = turns[repeated:stop], lengths[repeated:stop].ravel()
        ends, turn = slot + sizes.cumsum(), np.repeat(np.arange(len(sizes)), sizes)
        rounds, roles = repeated + turn // 2, Role.QUESTION + turn % 2
        positions = len(context) + np.arange(len(turn))
        firsts, is_read = np.full(len(turn), slot), (roles == read) & (rounds >= new)
        parts.append((own[own != PAD], positions, roles, firsts, ends[turn], rounds, is_read))
        slot, within = ends[-1], np.arange(repeated, stop)
        forks[(within < new).astype(int), within] = np.c_[ends.reshape(-1, 2), within * 0 + slot]
    return Trunk._make([*map(np.concatenate, zip(*parts, strict=True)), context_end, forks])
