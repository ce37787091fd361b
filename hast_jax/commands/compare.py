"""`compare`: the difference between two systems' rank files. It needs neither a model nor JAX."""

import argparse
from typing import Any

from hast_jax.core.files import local_path
from hast_jax.errors import UserError
from hast_jax.evaluation.comparison import compare_metrics
from hast_jax.tasks.result_files import read_runs


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    if len(arguments.ranks) != 2:
        raise UserError("Give --ranks twice, each time with one system's files: A1 A2, then B1 B2.")
    path, paths = local_path(arguments.dialogs), [local_path(n) for s in arguments.ranks for n in s]
    runs, notes = read_runs(path, arguments.dense and local_path(arguments.dense), paths)
    a, b = runs[: len(arguments.ranks[0])], runs[len(arguments.ranks[0]) :]
    dialogs = len(next(iter(a[0].values())).counts)
    return {**compare_metrics(a, b), "dialogs": dialogs, **notes}
