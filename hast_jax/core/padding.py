"""What fills the rows of an array that hold nothing."""

from array import array as PackedList
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import jax

type Array = np.ndarray | jax.Array
NONE = -1  # It stands in for an index: no answer, no option or no target.
PAD = 0  # Every tokenizer ends its sentences in this id.


def pad_rows(array: Array, rows: int, fill: int = 0) -> np.ndarray:
    padded = np.full((rows, *array.shape[1:]), fill, array.dtype)
    padded[: len(array)] = array
    return padded


def stacked(arrays: Iterable[np.ndarray], shape: tuple[int, ...], fill: float = NONE) -> np.ndarray:
    """Returns an array of that shape, whose first rows hold `arrays` and whose rest is `fill`."""
    rows = np.full(shape, fill, np.int32 if isinstance(fill, int) else np.float32)
    for row, array in zip(rows, arrays, strict=False):
        row[tuple(map(slice, array.shape))] = array
    return rows


def ragged_rows(rows: Sequence[PackedList[int]], fill: int) -> np.ndarray:
    """Returns `rows` of 32-bit numbers as one table, in which `fill` ends the shorter ones."""
    # This runs for each dialog of a file, where `stacked` takes three times as long.
    width, filler = max(map(len, rows)), np.int32(fill).tobytes()
    table = bytearray().join([row.tobytes() + filler * (width - len(row)) for row in rows])
    return np.frombuffer(table, np.int32).reshape(len(rows), width)


def distinct_sentences(tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct rows of `tokens` [S, L], sorted, and each row's place among them."""
    tokens = np.ascontiguousarray(tokens)
    as_bytes = tokens.view(f"V{tokens.shape[1] * tokens.itemsize}").ravel()
    _, first, inverse = np.unique(as_bytes, return_index=True, return_inverse=True)
    return tokens[first], inverse.astype(np.int32)
