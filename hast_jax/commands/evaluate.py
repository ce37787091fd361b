"""`evaluate`: score a run, or an ensemble of runs, on a split, and write the submission."""

import argparse
from typing import Any

import numpy as np

from hast_jax.commands.trained_run import TrainedRun, data_labels
from hast_jax.console import say
from hast_jax.errors import UserError
from hast_jax.evaluation.predictor import Predictor
from hast_jax.evaluation.scorecard import Scorecard
from hast_jax.tfds_builders.origins import short_digest


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    members = [TrainedRun.load(workdir, arguments) for workdir in arguments.workdir]
    first, *others = members
    for other in others:
        _require_same_dialogs(first, other)

    scores = [_scores(member, arguments.withhold) for member in members]
    stages = range(-max(map(len, scores)), 0)
    # A one-stage member gives its scores to both stages.
    totals = [np.sum([own[max(stage, -len(own))] for own in scores], axis=0) for stage in stages]

    labels, name = first.checkpoint, ""
    if others:
        labels = {"members": [{"workdir": str(run.path), **run.checkpoint} for run in members]}
        name = f"ensemble_{short_digest([str(run.path) for run in others])[:6]}"
    trained = np.concatenate([member.record.trained_dialogs for member in members])
    output = first.output_folder(arguments, name)
    return Scorecard(first.split, trained).write(totals, data_labels(arguments) | labels, output)


def _scores(member: TrainedRun, withhold: str) -> list[np.ndarray]:
    say(f"Evaluating {member.path / member.checkpoint['checkpoint']}")
    batch_size = member.record.settings.eval_batch_size
    predictor = Predictor(member.model, member.split, batch_size, withhold)
    return predictor.scores(member.params, member.reranks)


def _require_same_dialogs(first: TrainedRun, other: TrainedRun) -> None:
    same_file = first.origin.dialogs.digest == other.origin.dialogs.digest
    if not (same_file and np.array_equal(first.split.fingerprints(), other.split.fingerprints())):
        raise UserError(
            f"{first.path} and {other.path} would be evaluated on different dialogs. "
            "Name the data for both with --source_dir."
        )
