"""`evaluate`: score a run, or an ensemble of runs, on a split, and write the submission."""

import argparse
from typing import Any

import numpy as np

from hast_jax.api.outputs import (
    data_choice,
    data_labels,
    default_output,
    load_run,
    named_output,
)
from hast_jax.core.console import say
from hast_jax.data.split import Split
from hast_jax.errors import UserError
from hast_jax.evaluation.ensemble import combined
from hast_jax.evaluation.overlap import Seen
from hast_jax.evaluation.scorecard import RESULT_FILES, Scorecard
from hast_jax.runs.trained_run import TrainedRun
from hast_jax.tfds_builders.origins import short_digest


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.combine and len(arguments.workdir) == 1:
        raise UserError("--combine is for an ensemble. Give --workdir once for each member.")
    output = named_output(arguments, RESULT_FILES)
    members, data = [load_run(own, arguments) for own in arguments.workdir], data_choice(arguments)
    splits = [member.split(arguments.split, data) for member in members]
    (first, *others), split = members, splits[0]
    for other, its_split in zip(others, splits[1:], strict=True):
        if not _same_dialogs(split, its_split):
            raise UserError(
                f"{first.path} and {other.path} would be evaluated on different dialogs. "
                "Name the data for both with --source_dir."
            )

    labels, name, combine = first.choice.labels, "", "sum"
    if others:
        kinds = set(map(_kind, members))
        combine = arguments.combine or ("sum" if len(kinds) == 1 else "standardize")
        named = [{"workdir": str(member.path), **member.choice.labels} for member in members]
        labels = {"members": named, "combine": combine}
        name = f"ensemble_{short_digest([str(run.path) for run in others])[:6]}"
    output = output or default_output(
        first, split, arguments, RESULT_FILES, name, arguments.combine
    )

    scores = [_scores(*pair, arguments) for pair in zip(members, splits, strict=True)]
    totals = combined(scores, standardize=combine == "standardize")
    scorecard = Scorecard(split, Seen.union(member.seen(data) for member in members))
    return scorecard.write(totals, data_labels(arguments) | labels, output)


def _kind(member: TrainedRun) -> tuple[object, ...]:
    """Returns what decides how widely a model's scores spread."""
    model = member.model.settings
    return model.encoder, model.decoder, model.temperature, member.reranks


def _scores(member: TrainedRun, split: Split, arguments: argparse.Namespace) -> list[np.ndarray]:
    say(f"Evaluating {member.path}, with {member.choice}.")
    split.mention_unknown_words(arguments.split)
    return member.scores(split, arguments.withhold, arguments.eval_batch_size)


def _same_dialogs(first: Split, other: Split) -> bool:
    same_file = first.origin.dialogs.digest == other.origin.dialogs.digest
    if not (same_file and np.array_equal(first.fingerprints(), other.fingerprints())):
        return False
    if first.origin.dialogs_version == other.origin.dialogs_version:
        return True
    # Two releases may have given one file different lists of options.
    return all(
        np.array_equal(*(s.answer_hashes[s.dialog(index).options] for s in (first, other)))
        for index in range(len(first))
    )
