"""Dialogs with their history changed, to see how much a model's answers rest on it."""

from typing import Any, NamedTuple

import numpy as np

from hast_jax.core.padding import NONE

KINDS = {
    "withheld": "No history",
    "answers_withheld": "No answers",
    "shuffled": "Shuffled",
    "tampered": "One wrong answer",
    "own": "The model's own answers",
}


class Probe(NamedTuple):
    kind: str
    dialog: Any
    scored: np.ndarray  # its rounds that count; a game has the one round 0
    original: np.ndarray  # which rounds of the true dialog those are
    tampered: int = NONE  # the round whose answer is wrong


def other_order(count: int, rng: np.random.Generator) -> np.ndarray:
    order = rng.permutation(count)
    return np.roll(order, 1) if np.array_equal(order, np.arange(count)) else order
