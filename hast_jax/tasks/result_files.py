"""Picks the task that reads some result files. Unlike the registry, this needs no JAX."""

from pathlib import Path

from hast_jax.core.tallies import Runs
from hast_jax.tasks.guesswhat.guesses import game_runs
from hast_jax.tasks.visdial.submissions import dialog_runs


def read_runs(labels: Path, dense: Path | None, results: list[Path]) -> tuple[Runs, bool]:
    read = game_runs if labels.name.startswith("guesswhat") else dialog_runs
    return read(labels, dense, results)
