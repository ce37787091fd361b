"""The difference between two systems in a metric, with a bootstrap paired by dialog."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hast_jax.core.tallies import Runs, Tally

RESAMPLES = 10_000
_DRAWS_AT_ONCE = 2**17  # So many stay in the processor's cache.


def compare(a: Sequence[Tally], b: Sequence[Tally], resamples: int = RESAMPLES) -> dict[str, Any]:
    """Returns B minus A, each the mean of its runs, with a 95% percentile interval.

    The interval is over dialogs. It does not tell how much another seed would move either side.
    """
    return compare_metrics([{"": run} for run in a], [{"": run} for run in b], resamples)[""]


def compare_metrics(a: Runs, b: Runs, resamples: int = RESAMPLES) -> dict[str, dict[str, Any]]:
    """Returns what `compare` does for each metric. Drawing is the cost, so they share the draws."""
    results: dict[str, dict[str, Any]] = {}
    by_size: dict[int, dict[str, Tally]] = {}
    for name, (_, counts) in a[0].items():
        sums_a, sums_b = (np.mean([run[name].sums for run in side], axis=0) for side in (a, b))
        # Only dialogs that count are drawn, so that no resample is empty.
        gaps = Tally((sums_b - sums_a)[counts > 0], counts[counts > 0])
        by_size.setdefault(len(gaps.sums), {})[name] = gaps
        sums = {"a": sums_a, "b": sums_b, "difference": gaps.sums}
        results[name] = {key: float(own.sum() / counts.sum()) for key, own in sums.items()}
    for alike in by_size.values():
        for name, interval in zip(alike, _intervals(list(alike.values()), resamples), strict=True):
            results[name]["interval"] = interval
    if len(a) + len(b) > 2:
        for name, result in results.items():
            result["a_runs"], result["b_runs"] = ([run[name].mean for run in own] for own in (a, b))
    return results


def _intervals(tallies: Sequence[Tally], resamples: int) -> list[list[float] | None]:
    """Returns the 95% interval of each tally's mean. All have the same number of dialogs."""
    table = np.array(tallies, float)  # [metrics, 2, dialogs]
    dialogs, rng, totals = table.shape[-1], np.random.default_rng(0), []
    if dialogs == 1:  # Every resample would be the same, and the result would look certain.
        return [None] * len(tallies)
    at_once = max(_DRAWS_AT_ONCE // dialogs, 1)
    for start in range(0, resamples, at_once):
        drawn = rng.integers(dialogs, size=(min(at_once, resamples - start), dialogs))
        drawn += dialogs * np.arange(len(drawn))[:, None]
        times_drawn = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
        totals.append(table.reshape(-1, dialogs) @ times_drawn.astype(float).T)
    sums, counts = np.hstack(totals).reshape(len(tallies), 2, -1).swapaxes(0, 1)
    return np.quantile(sums / counts, [0.025, 0.975], axis=1).T.tolist()
