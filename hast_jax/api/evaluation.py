"""Scores a run, an ensemble of runs or a published model on a split, and writes the submission."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from hast_jax.api.pretrained_evaluation import evaluate_pretrained
from hast_jax.api.request import Request
from hast_jax.core.console import say
from hast_jax.core.keys import require_one_of
from hast_jax.data.split import Split
from hast_jax.errors import UserError
from hast_jax.evaluation.ensemble import combined
from hast_jax.evaluation.overlap import Seen
from hast_jax.evaluation.scorecard import RESULT_FILES, Scorecard
from hast_jax.runs.trained_run import TrainedRun
from hast_jax.tfds_builders.origins import short_digest

type Folder = str | os.PathLike[str]


def evaluate(
    workdir: Folder | Sequence[Folder] = (),
    *,
    model: Folder = "",
    images: Folder | Sequence[Folder] = (),
    limit: int | None = None,
    subset: Folder | Sequence[Folder] = (),
    combine: str = "",
    eval_batch_size: int | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Returns the metrics of a run, an export, a list of them, or a published `model`.

    The options are the command's.
    """
    request, folders = Request.of(options), _listed(workdir)
    if limit is not None and limit < 1:
        raise UserError(f"limit must be at least 1, not {limit}.")
    if model:
        if folders or combine or eval_batch_size:
            raise UserError("--model goes without --workdir, --combine and --eval_batch_size.")
        return evaluate_pretrained(
            os.fspath(model), request, _listed(images), limit, _listed(subset)
        )
    if images:
        raise UserError("--images is for --model. A run reads features, which `extract` makes.")
    require_one_of(("", "sum", "standardize"), combine, "combine")
    if not folders or (eval_batch_size is not None and eval_batch_size < 1):
        raise UserError(
            "Give --model or at least one run folder, and an eval_batch_size of at least 1."
        )
    if combine and len(folders) == 1:
        raise UserError("--combine is for an ensemble. Give --workdir once for each member.")
    output, members = request.named_output(RESULT_FILES), list(map(request.load, folders))
    splits = [member.split(request.split, request.data) for member in members]
    (first, *others), split = members, splits[0]
    for other, its_split in zip(others, splits[1:], strict=True):
        if not _same_dialogs(split, its_split):
            raise UserError(
                f"{first.path} and {other.path} would be evaluated on different dialogs. "
                "Name the data for both with --source_dir."
            )

    if limit:
        split, *_ = splits = [own.by_image_id(limit) for own in splits]
    labels, name, asked = first.choice.labels, "", combine
    if others:
        kinds = set(map(_kind, members))
        combine = combine or ("sum" if len(kinds) == 1 else "standardize")
        named = [{"workdir": str(member.path), **member.choice.labels} for member in members]
        labels = {"members": named, "combine": combine}
        name = f"ensemble_{short_digest([str(run.path) for run in others])[:6]}"
    output = output or request.default_output(first, split, RESULT_FILES, name, asked, limit=limit)

    seen = Seen.union(member.seen(request.data) for member in members)
    scorecard, scorings = Scorecard(first.task, split, seen, _listed(subset)), []
    for member, own in zip(members, splits, strict=True):
        say(f"Evaluating {member.path}, with {member.choice}.")
        own.mention_unknown_words(request.split)
        scorings.append(member.scoring(own, request.withhold, eval_batch_size))

    def score(variants: Sequence[Split]) -> list[np.ndarray]:
        scores = [scoring(own) for scoring, own in zip(scorings, variants, strict=True)]
        return combined(scores, standardize=combine == "standardize")

    totals = first.task.own_history_scores(splits, score) if request.own_history else score(splits)
    return scorecard.write(totals, request.labels | labels, output)


def _listed(folders: Folder | Sequence[Folder]) -> list[str]:
    several = [folders] if isinstance(folders, str | os.PathLike) else folders
    return [os.fspath(own) for own in several]


def _kind(member: TrainedRun) -> tuple[object, ...]:
    """Returns what decides how widely a model's scores spread."""
    model = member.record.settings.model
    return model.encoder, model.decoder, model.pretrained, model.temperature, member.reranks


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
