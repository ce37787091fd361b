"""The dense plan: each distinct sentence at full length, for one scan without gathers."""

import jax
import jax.numpy as jnp
import numpy as np

from hast_jax.data.plan import ROOT, Array, Plan, distinct_sentences, pad_rows
from hast_jax.data.vocabulary import PAD


class SentenceTable(Plan):
    """Word l of sentence s has row 1 + s * L + l."""

    words: Array  # [S, L] vocabulary ids
    starts: Array  # [S] the given state that each continues from, if there are any

    def nodes(self) -> tuple[jax.Array, jax.Array]:
        before = jnp.arange(self.words.size).reshape(self.words.shape).at[:, 0].set(ROOT)
        return jnp.pad(self.words.ravel(), (1, 0)), jnp.pad(before.ravel(), (1, 0))

    def parent_rows(self) -> tuple[int, None]:
        return 1 + self.words.size, None

    def sizes(self) -> int:
        return len(self.words)

    def padded(self, sizes: int) -> SentenceTable:
        return self.replace(words=pad_rows(self.words, sizes), starts=pad_rows(self.starts, sizes))


def build_table(tokens: np.ndarray, starts: np.ndarray | None = None) -> SentenceTable:
    """Plans the sentences `tokens` [..., L], as `build_tree` does."""
    length = tokens.shape[-1]
    flat = tokens.reshape(-1, length)
    first = np.zeros_like(flat[:, :1]) if starts is None else starts.reshape(-1, 1)
    table, place = distinct_sentences(np.concatenate([first, flat], axis=1, dtype=np.int32))
    rows = 1 + place[:, None] * length + np.arange(length, dtype=np.int32)
    paths = np.where(flat == PAD, ROOT, rows).reshape(tokens.shape)
    return SentenceTable(paths=paths, words=table[:, 1:], starts=table[:, 0])
