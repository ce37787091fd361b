"""Picks the task that reads some result files. Unlike the registry, this needs no JAX."""

from pathlib import Path
from typing import Any

from hast_jax.core.files import start_of
from hast_jax.core.tallies import Runs
from hast_jax.tasks.guesswhat.guesses import game_runs
from hast_jax.tasks.visdial.submissions import dialog_runs


def read_runs(labels: Path, dense: Path | None, results: list[Path]) -> tuple[Runs, dict[str, Any]]:
    """Returns each file's tallies, and what is printed beside the metrics."""
    read = game_runs if b'"qas"' in start_of(labels) else dialog_runs
    return read(labels, dense, results)
