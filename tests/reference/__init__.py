"""Both papers, literally: one dialog, one round and one word at a time, with no padding.

It shares nothing with the product but the weights' names. It computes with NumPy, or with
`xp=jax.numpy` when a gradient is wanted.
"""

from typing import NamedTuple

import numpy as np

START, END = 2, 3


class Round(NamedTuple):
    question: list
    answer: list
    options: list
    target: int


class Dialog(NamedTuple):
    regions: np.ndarray | None
    caption: list
    rounds: list
