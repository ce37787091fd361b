"""`compare`: the difference between two systems' rank files. It needs neither a model nor JAX."""

import argparse
from pathlib import Path
from typing import Any

from hast_jax.core.files import local_path
from hast_jax.errors import UserError
from hast_jax.evaluation.comparison import compare
from hast_jax.tasks.guesswhat.guesses import read_errors
from hast_jax.tasks.visdial.metrics import Tally, dialog_tallies, generated_label
from hast_jax.tasks.visdial.submissions import read_submission
from hast_jax.tfds_builders.guesswhat_files import read_games
from hast_jax.tfds_builders.visdial_files import read_dialogs

Runs = list[dict[str, Tally]]


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    if len(arguments.ranks) != 2:
        raise UserError("Give --ranks twice, each time with one system's files: A1 A2, then B1 B2.")
    path, paths = local_path(arguments.dialogs), [local_path(n) for s in arguments.ranks for n in s]
    if path.name.startswith("guesswhat"):
        runs, generated = _game_runs(path, paths)
    else:
        runs, generated = _dialog_runs(path, arguments.dense and local_path(arguments.dense), paths)
    a, b = runs[: len(arguments.ranks[0])], runs[len(arguments.ranks[0]) :]
    result = {name: compare([run[name] for run in a], [run[name] for run in b]) for name in a[0]}
    dialogs = len(next(iter(a[0].values())).counts)
    return {**result, "dialogs": dialogs, **generated_label(generated)}


def _dialog_runs(path: Path, dense: Path | None, paths: list[Path]) -> tuple[Runs, bool]:
    source = read_dialogs(path, dense)
    runs = []
    for own in paths:
        # The bootstrap draws by position, so the order must not be the file's.
        pairs = zip(source.dialogs, read_submission(own, source), strict=True)
        dialogs, ranks = zip(*sorted(pairs, key=lambda pair: pair[0].image_id), strict=True)
        runs.append(dialog_tallies(dialogs, ranks))
    if not runs[0]:
        raise UserError(f"{path} has no true answers to compare by. Use a val file.")
    return runs, source.generated


def _game_runs(path: Path, paths: list[Path]) -> tuple[Runs, bool]:
    source = read_games(path)
    errors = [read_errors(own, source.games) for own in paths]
    for own, wrong in zip(paths, errors, strict=True):
        if wrong.keys() != errors[0].keys():
            raise UserError(f"{paths[0]} and {own} hold guesses for different games.")
    return [
        {"error": Tally.of([own[id_]] for id_ in sorted(own))} for own in errors
    ], source.generated
