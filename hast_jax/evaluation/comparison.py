"""The difference between two systems in a metric, with a bootstrap paired by dialog."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hast_jax.core.tallies import Tally

RESAMPLES = 10_000
_DRAWS_AT_ONCE = 2**22


def compare(a: Sequence[Tally], b: Sequence[Tally], resamples: int = RESAMPLES) -> dict[str, Any]:
    """Returns B minus A, each the mean of its runs, with a 95% percentile interval.

    The interval is over dialogs. It does not tell how much another seed would move either side.
    """
    counts = a[0].counts
    sums_a, sums_b = (np.mean([run.sums for run in side], axis=0) for side in (a, b))
    # Only dialogs that count are drawn, so that no resample is empty.
    gaps, counts = (sums_b - sums_a)[counts > 0], counts[counts > 0]
    rng, at_once = np.random.default_rng(0), max(_DRAWS_AT_ONCE // len(gaps), 1)
    differences = []
    for start in range(0, resamples, at_once):
        drawn = rng.integers(len(gaps), size=(min(at_once, resamples - start), len(gaps)))
        differences.append(gaps[drawn].sum(axis=1) / counts[drawn].sum(axis=1))
    result = {
        "a": float(sums_a.sum() / counts.sum()),
        "b": float(sums_b.sum() / counts.sum()),
        "difference": float(gaps.sum() / counts.sum()),
        "interval": np.quantile(np.concatenate(differences), [0.025, 0.975]).tolist(),
    }
    if len(a) + len(b) > 2:
        return result | {"a_runs": [run.mean for run in a], "b_runs": [run.mean for run in b]}
    return result
