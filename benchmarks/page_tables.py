"""What the tables of `docs/results.md` share. Their scores are those of the `table` command."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from hast_jax.core.tallies import Tally
from hast_jax.evaluation.comparison import compare
from hast_jax.runs.run_groups import grouped
from hast_jax.runs.table_formats import cells

type Row = Sequence[str]


class Table(NamedTuple):
    trials: Sequence[str]
    rows: Callable[[Path], Iterable[Row]]  # It takes the trials' folder. The header comes first.


def scores(
    workdir: Path, groups: Sequence[Sequence[str]], evaluation: str, metrics: Sequence[str]
) -> list[Row]:
    """Returns the titles of `metrics`, and their cells for each group of a trial's seeds."""
    rows = grouped([str(workdir / name) for names in groups for name in names], evaluation)
    return [line[-len(metrics) :] for line in cells(rows, metrics)]


def scores_of_each(
    workdir: Path, runs: Iterable[tuple[str, str]], metrics: Sequence[str]
) -> list[Row]:
    """Returns what `scores` does, for single trials that each name an evaluation of their own."""
    found = [scores(workdir, [[trial]], evaluation, metrics) for trial, evaluation in runs]
    return [found[0][0], *(line for _, line in found)]


def difference(before: Sequence[Tally], after: Sequence[Tally]) -> str:
    """Returns the change in points, which are hundredths, with its paired 95% interval."""
    result = compare(before, after)
    low, high = result["interval"] or (math.nan, math.nan)
    return f"{100 * result['difference']:+.2f} ({100 * low:+.2f}, {100 * high:+.2f})"
