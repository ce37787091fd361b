"""Metrics as a sum and a count for each dialog, which are divided last."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np


class Tally(NamedTuple):
    """A metric's sum and count in each dialog."""

    sums: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, values: Iterable[Sequence[float] | np.ndarray]) -> Tally:
        sums, counts = np.array([(sum(own), len(own)) for own in values], float).reshape(-1, 2).T
        return cls(sums, counts)

    @property
    def mean(self) -> float:
        # An exact sum does not depend on the order of the dialogs.
        return math.fsum(self.sums) / float(self.counts.sum())


def means(tallies: Mapping[str, Tally]) -> dict[str, Any]:
    return {name: tally.mean for name, tally in tallies.items()}


def generated_label(generated: bool) -> dict[str, bool]:
    """Goes with every score on generated data, so that none passes for a real one."""
    return {"generated_data": True} if generated else {}


Runs = list[dict[str, Tally]]  # It holds each run's tallies, by metric.
