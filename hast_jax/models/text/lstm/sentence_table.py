"""The dense plan: each distinct sentence at full length, for one scan without gathers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hast_jax.core.padding import PAD, Array, distinct_sentences, pad_rows
from hast_jax.models.text.lstm.plan import ROOT, Plan, aligned


class TableSizes(NamedTuple):
    length: int
    sentences: int


class SentenceTable(Plan):
    """Word l of sentence s has row 1 + l * S + s."""

    words: Array  # [L, S] vocabulary ids, as far as the longest sentence goes
    starts: Array  # [S] the given state that each continues from, if there are any

    def nodes(self) -> tuple[jax.Array, jax.Array]:
        before = jnp.arange(1 + self.words.size) - len(self.starts)
        return jnp.pad(self.words.ravel(), (1, 0)), jnp.maximum(before, ROOT)

    def sizes(self) -> TableSizes:
        return TableSizes(*self.words.shape)

    def padded(self, sizes: TableSizes) -> SentenceTable:
        length, sentences = min(sizes.length, self.paths.shape[-1]), aligned(sizes.sentences)
        gaps = (sentences - len(self.starts)) * np.arange(self.paths.shape[-1], dtype=np.int32)
        return SentenceTable(
            paths=self.paths + gaps * self.mask,
            words=pad_rows(pad_rows(self.words.T, sentences).T, length),
            starts=pad_rows(self.starts, sentences),
        )


def build_table(tokens: np.ndarray, starts: np.ndarray | None = None) -> SentenceTable:
    """Plans the sentences `tokens` [..., L], as `build_tree` does."""
    length = tokens.shape[-1]
    flat = tokens.reshape(-1, length)
    first = np.zeros_like(flat[:, :1]) if starts is None else starts.reshape(-1, 1)
    table, place = distinct_sentences(np.concatenate([first, flat], axis=1, dtype=np.int32))
    rows = 1 + place[:, None] + len(table) * np.arange(length, dtype=np.int32)
    paths = np.where(flat == PAD, ROOT, rows).reshape(tokens.shape)
    longest = max(int((flat != PAD).any(axis=0).sum()), 1)
    return SentenceTable(paths=paths, words=table[:, 1 : 1 + longest].T, starts=table[:, 0])
