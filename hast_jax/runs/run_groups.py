"""Groups runs whose configs differ only in the seed, and averages their metrics."""

import os
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from hast_jax.core.files import read_json
from hast_jax.core.keys import flatten
from hast_jax.errors import UserError
from hast_jax.recipes.settings import PHASES
from hast_jax.runs.run_folder import RunFolder
from hast_jax.runs.run_record import fixed_values

METRICS = "error", "mrr", "r@1", "r@5", "r@10", "mean_rank", "ndcg", "stage_one.mrr"
# Scores that differ in one of these answer different questions, so they share no mean.
_CONDITIONS = "split", "dialogs", "games", "withheld", "history"
_SCORED = "phase", "epoch", "stage"


class _Run(NamedTuple):
    folder: RunFolder
    seeds: tuple[int, ...]  # its own, and then those of the runs that it started from
    settings: dict[str, Any]
    metrics: dict[str, Any]


def grouped(workdirs: Sequence[str], evaluation: str) -> list[dict[str, Any]]:
    """Returns a row for each config, in the order of its first run."""
    groups: list[list[_Run]] = []
    for run in (_read(RunFolder(own), evaluation) for own in workdirs):
        if not (group := next((own for own in groups if own[0].settings == run.settings), None)):
            groups.append(group := [])
        for twin in (own for own in group if own.seeds == run.seeds):
            raise UserError(
                f"{twin.folder.path} and {run.folder.path} have the same config and seed, so "
                "they would count one run twice. Leave one out."
            )
        group.append(run)
    settings = [group[0].settings for group in groups]
    keys = dict.fromkeys(key for own in settings for key in own)
    differing = [
        key for key in keys if any(own.get(key) != settings[0].get(key) for own in settings)
    ]
    return [_row(group, differing) for group in groups]


def _read(folder: RunFolder, evaluation: str) -> _Run:
    seeds, settings = _lineage(folder)
    if not (path := folder.path / "evaluation" / evaluation / "metrics.json").exists():
        there = ", ".join(sorted(own.name for own in path.parents[1].glob("*"))) or "none"
        raise UserError(f"{folder.path} has no evaluation {evaluation}. It has {there}.")
    metrics = flatten(read_json(path))
    conditions = {f"evaluated.{key}": metrics[key] for key in _CONDITIONS if key in metrics}
    return _Run(folder, seeds, settings | conditions, metrics)


def _lineage(folder: RunFolder, *later: str) -> tuple[tuple[int, ...], dict[str, Any]]:
    """Returns the seeds, and all else that decides the weights, of a run and of its start."""
    config, origins = folder.read_inputs()
    values, later = fixed_values(config), (*later, str(folder.path))
    seeds = (values.pop("seed"),)
    values |= {f"{phase}.epochs": getattr(config, phase).epochs for phase in PHASES}
    idle = tuple(f"{phase}." for phase in PHASES if not getattr(config, phase).epochs)
    values = {key: own for key, own in values.items() if not key.startswith(idle)}
    values["max_steps"] = config.max_steps
    values |= {f"data.{name}_digest": origin.digest for name, origin in origins.items()}
    # Runs that start from seeds of one config belong together, whatever those folders are called.
    # A run that was moved to where its start lay names itself.
    start = RunFolder(config.init_from) if config.init_from not in ("", *later) else None
    if start and start.trained_phases():
        earlier_seeds, earlier = _lineage(start, *later)
        del values["init_from"]
        return seeds + earlier_seeds, values | flatten({"init_from": earlier})
    return seeds, values


def _row(group: Sequence[_Run], differing: Sequence[str]) -> dict[str, Any]:
    def summary(values: list[float]) -> dict[str, float | None]:
        deviation = statistics.stdev(values) if len(values) > 1 else None
        return {"mean": statistics.fmean(values), "deviation": deviation}

    names, settings = [run.folder.path.name for run in group], group[0].settings
    shared = [key for key in METRICS if all(key in run.metrics for run in group)]
    return {
        "name": _common_name(names),
        "runs": [str(run.folder.path) for run in group],
        "seeds": [run.seeds[0] for run in group],
        # Each run picks its own best weights, which may be those of another phase or stage.
        "scored": [
            {key: run.metrics[key] for key in _SCORED if key in run.metrics} for run in group
        ],
        "settings": {key: settings[key] for key in differing if key in settings},
        "metrics": {key: summary([run.metrics[key] for run in group]) for key in shared},
    }


def _common_name(names: list[str]) -> str:
    """Returns the start that the names share, such as `hacan` for `hacan_0` and `hacan_1`."""
    if len(set(names)) == 1:
        return names[0]
    start = os.path.commonprefix(names).rstrip("0123456789")  # noqa: RUF071  These are no paths.
    return start.removesuffix("seed").rstrip("_-.= ") or names[0]
