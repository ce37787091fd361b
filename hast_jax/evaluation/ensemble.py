"""Combines the scores of several models."""

from collections.abc import Sequence

import numpy as np


def combined(members: Sequence[Sequence[np.ndarray]], standardize: bool) -> list[np.ndarray]:
    """Sums the members' scores [..., N] at each stage. A one-stage member serves both stages."""
    if standardize:
        members = [list(map(standardized, own)) for own in members]
    return [
        np.sum([own[max(stage, -len(own))] for own in members], axis=0)
        for stage in range(-max(map(len, members)), 0)
    ]


def standardized(scores: np.ndarray) -> np.ndarray:
    """Gives each round's options a mean of 0 and a deviation of 1. Absent options keep -inf."""
    present = np.ma.masked_invalid(scores.astype(np.float64))
    centred = present - present.mean(axis=-1, keepdims=True)
    deviation = centred.std(axis=-1, keepdims=True).filled(0)
    return (centred / np.where(deviation > 0, deviation, 1)).filled(-np.inf).astype(np.float32)
