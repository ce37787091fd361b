"""The flags with which commands name a trained run, its data and their output."""

import argparse
from collections.abc import Sequence

from hast_jax.core import hosts
from hast_jax.core.files import local_path
from hast_jax.core.storage import stored_path
from hast_jax.data.split import Split
from hast_jax.errors import UserError
from hast_jax.evaluation.results_folder import ResultsFolder
from hast_jax.runs.trained_run import DataChoice, TrainedRun


def load_run(workdir: str, arguments: argparse.Namespace) -> TrainedRun:
    trained = TrainedRun.load(workdir, arguments.phase, arguments.checkpoint)
    if getattr(arguments, "withhold", "") == "image" and not trained.record.features.width:
        raise UserError("The run has data.features=none, so there is no image to withhold.")
    return trained


def data_choice(arguments: argparse.Namespace) -> DataChoice:
    return DataChoice(*(getattr(arguments, name) for name in DataChoice._fields))


def data_labels(arguments: argparse.Namespace) -> dict[str, str]:
    withheld = {"withheld": arguments.withhold} if arguments.withhold else {}
    return {"split": arguments.split, **withheld}


def named_output(arguments: argparse.Namespace, files: Sequence[str]) -> ResultsFolder | None:
    """Checks --output, if it is given. Only the lead host gets a folder."""
    if not (arguments.output and hosts.is_lead()):
        return None
    return ResultsFolder(stored_path(arguments.output), files)


def default_output(
    trained: TrainedRun,
    split: Split,
    arguments: argparse.Namespace,
    files: Sequence[str],
    *more: str,
) -> ResultsFolder | None:
    """Evaluations of different things get different folders in the run."""
    if not hosts.is_lead():
        return None
    own = split.origin.digest in (origin.digest for origin in trained.record.origins.values())
    parts = [
        arguments.split,
        arguments.source_dir and local_path(arguments.source_dir).name,
        split.origin.digest[:6] if data_choice(arguments).names_files and not own else "",
        arguments.phase,
        arguments.checkpoint == "latest" and "latest",
        arguments.withhold and f"without_{arguments.withhold}",
        *more,
    ]
    folder = trained.path / "evaluation" / "_".join(filter(None, parts))
    return ResultsFolder.in_run(folder, files)
