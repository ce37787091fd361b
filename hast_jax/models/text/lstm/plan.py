"""What an LSTM is told about some sentences: which states to compute, and where each one lies."""

from typing import Any, Self

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

Array = np.ndarray | jax.Array
ROOT = 0


class Plan(flax.struct.PyTreeNode):
    """States are stored in rows, one for each planned prefix. Row ROOT is the empty prefix."""

    paths: Array  # [..., L] row of each sentence's prefixes, ROOT past its end

    @property
    def mask(self) -> Array:
        return self.paths != ROOT

    @property
    def lengths(self) -> jax.Array:
        return jnp.sum(self.mask, axis=-1)

    def tokens(self) -> jax.Array:
        """The sentences as vocabulary ids [..., L], ending in PAD."""
        return self.nodes()[0][self.paths]

    def nodes(self) -> tuple[jax.Array, jax.Array]:
        """The vocabulary id of each row's last word, and the row of its parent."""
        raise NotImplementedError

    def parent_rows(self) -> tuple[int, Array | None]:
        """How many of the first rows may have children, and how many are in use, if known."""
        return len(self.nodes()[0]), None

    def sizes(self) -> Any:
        """Those that vary from batch to batch, as a pytree of ints."""
        raise NotImplementedError

    def padded(self, sizes: Any) -> Self:
        raise NotImplementedError


def pad_rows(array: Array, rows: int, fill: int = 0) -> np.ndarray:
    padded = np.full((rows, *array.shape[1:]), fill, array.dtype)
    padded[: len(array)] = array
    return padded


def aligned(rows: int) -> int:
    """Rounds up to a multiple of 8, which the matrix units of a GPU take without a padded copy."""
    return rows + -rows % 8


def distinct_sentences(tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of `tokens` [S, L], prefixes adjacent, and each row's place there."""
    tokens = np.ascontiguousarray(tokens)
    as_bytes = tokens.view(f"V{tokens.shape[1] * tokens.itemsize}").ravel()
    _, first, inverse = np.unique(as_bytes, return_index=True, return_inverse=True)
    return tokens[first], inverse.astype(np.int32)
