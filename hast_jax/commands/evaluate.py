"""`evaluate`: score a run, or an ensemble of runs, on a split, and write the submission."""

import argparse
from typing import Any

import numpy as np

from hast_jax.commands.run_flags import data_choice, data_labels, load_run, output_folder
from hast_jax.console import say
from hast_jax.data.split import Split
from hast_jax.errors import UserError
from hast_jax.evaluation.scorecard import Scorecard
from hast_jax.tfds_builders.origins import short_digest
from hast_jax.training.trained_run import TrainedRun


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    members = [load_run(workdir, arguments) for workdir in arguments.workdir]
    splits = [member.split(arguments.split, data_choice(arguments)) for member in members]
    (first, *others), split = members, splits[0]
    for other, its_split in zip(others, splits[1:], strict=True):
        if not _same_dialogs(split, its_split):
            raise UserError(
                f"{first.path} and {other.path} would be evaluated on different dialogs. "
                "Name the data for both with --source_dir."
            )

    scores = [_scores(*pair, arguments.withhold) for pair in zip(members, splits, strict=True)]
    stages = range(-max(map(len, scores)), 0)
    # A one-stage member gives its scores to both stages.
    totals = [np.sum([own[max(stage, -len(own))] for own in scores], axis=0) for stage in stages]

    labels, name = first.checkpoint, ""
    if others:
        labels = {"members": [{"workdir": str(run.path), **run.checkpoint} for run in members]}
        name = f"ensemble_{short_digest([str(run.path) for run in others])[:6]}"
    trained = np.concatenate([member.record.trained_dialogs for member in members])
    output = output_folder(first, split, arguments, name)
    return Scorecard(split, trained).write(totals, data_labels(arguments) | labels, output)


def _scores(member: TrainedRun, split: Split, withhold: str) -> list[np.ndarray]:
    say(f"Evaluating {member.path / member.checkpoint['checkpoint']}")
    return member.scores(split, withhold)


def _same_dialogs(first: Split, other: Split) -> bool:
    same_file = first.origin.dialogs.digest == other.origin.dialogs.digest
    return same_file and np.array_equal(first.fingerprints(), other.fingerprints())
