"""`report`: one HTML page on how a model scores, and on how it uses its history."""

import argparse
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from hast_jax.api.pretrained_evaluation import PretrainedOnSplit
from hast_jax.api.request import Request
from hast_jax.core.console import say
from hast_jax.core.files import local_path, write_text
from hast_jax.core.keys import assemble
from hast_jax.core.padding import NONE
from hast_jax.core.storage import stored_path
from hast_jax.data.split import Split
from hast_jax.errors import UserError
from hast_jax.evaluation.overlap import Seen
from hast_jax.evaluation.own_photos import photos_of_split
from hast_jax.evaluation.results_folder import require_writable
from hast_jax.evaluation.scorecard import Scorecard
from hast_jax.evaluation.split_scorer import Scoring
from hast_jax.extraction.photos import PhotoFile, open_photos
from hast_jax.report import breakdown, curves, page, samples, sensitivity
from hast_jax.report.findings import chance_level, findings
from hast_jax.report.samples import TOP
from hast_jax.runs.metrics_log import read_log
from hast_jax.runs.run_folder import RunFolder
from hast_jax.runs.trained_run import TrainedRun
from hast_jax.tasks.task import Task
from hast_jax.tasks.visdial.task import Visdial

MOST_SAMPLES = 100
# By default, so many dialogs are scored, and so many are also scored with a changed history.
_FOR_RANKING, _FOR_WRITING, _FOR_CHAT = (2000, 200), (200, 20), (20, 4)

type Photos = Mapping[int, PhotoFile]


class _Subject(NamedTuple):
    """A run or a published model, with the split that it is scored on."""

    task: Task
    split: Split
    scoring: Callable[[Split], Scoring]  # The result scores that split and variants of it.
    labels: dict[str, Any]
    counts: tuple[int, int]
    seen: Seen
    trained: TrainedRun | None
    photos: Photos  # They are keyed by the ids that the split's dialogs have.


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    output = stored_path(arguments.output)
    if output.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--output must name a file that ends in .html, not {output}.")
    if output.exists() and not page.is_report(output.read_bytes()):
        raise UserError(f"{output} exists, and is not a report. Give another --output.")
    require_writable(output.parent)
    if arguments.samples > MOST_SAMPLES:
        raise UserError(f"--samples must be at most {MOST_SAMPLES}.")
    if bool(arguments.workdir) == bool(arguments.model):
        raise UserError("Give either --workdir for a run, or --model for a published model.")
    request, overlaid = assemble(Request, arguments), _overlaid(arguments.overlay)
    with open_photos(list(map(local_path, arguments.images))) as photos:
        subject = (_of_run if arguments.workdir else _of_pretrained)(arguments, request, photos)
        if NONE in subject.split.dialog(0).targets:
            raise UserError(f"{arguments.split} has no true answers to report on. Use --split val.")
        figures, drawn = _measure(subject, arguments)
    figures, trained = {**subject.labels, **figures}, subject.trained
    logs = ({trained.path: read_log(trained.path)} if trained else {}) | overlaid
    names = [own.name for own in logs]
    about = {
        "name": trained.path.name if trained else arguments.model,
        "settings": trained and trained.record.settings,
        "published": not trained or bool(trained.model.frozen),
        "runs": names if len(set(names)) == len(names) else list(map(str, logs)),
        "phases": curves.phases_in(list(logs.values())),
        "curves": curves.learning_curves(list(logs.values())),
        "failures": arguments.failures,
        "total": len(subject.split),
    }
    write_text(output, page.render(task=subject.task, **about, **figures, **drawn))
    say(f"Wrote {output}")
    return {"report": str(output), **figures}


def _overlaid(workdirs: list[str]) -> dict[epath.Path, curves.Log]:
    if len(workdirs) >= curves.MOST_RUNS:
        raise UserError(f"--overlay takes at most {curves.MOST_RUNS - 1} runs.")
    paths = [RunFolder(own).path for own in workdirs]
    logs: dict[epath.Path, curves.Log] = {path: read_log(path) for path in paths}
    for path in (path for path, log in logs.items() if not log):
        raise UserError(f"--overlay {path} has no metrics.jsonl to draw. Name a run folder.")
    return logs


def _of_run(arguments: argparse.Namespace, request: Request, photos: Photos) -> _Subject:
    trained = request.load(arguments.workdir)
    split, model = trained.split(request.split, request.data).by_image_id(), trained.model
    counts = _FOR_WRITING if model.scorer.generative else _FOR_RANKING
    return _Subject(
        task=trained.task,
        split=split,
        scoring=functools.partial(trained.scoring, top=TOP),
        labels=request.labels | trained.choice.labels,
        counts=_FOR_CHAT if model.frozen else counts,
        seen=trained.seen(request.data),
        trained=trained,
        photos=photos_of_split(photos, split, request.split, trained.split),
    )


def _of_pretrained(arguments: argparse.Namespace, request: Request, photos: Photos) -> _Subject:
    model = PretrainedOnSplit(arguments.model, request, photos)
    scores = functools.partial(model.scores, top=TOP)
    return _Subject(
        Visdial(),
        model.split,
        lambda _: scores,
        model.labels,
        _FOR_CHAT,
        Seen(),
        None,
        model.photos,
    )


def _measure(
    subject: _Subject, arguments: argparse.Namespace
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the figures, which are printed too, and what is only drawn."""
    task, split, trained, photos = subject.task, subject.split, subject.trained, subject.photos
    scored, tampered = subject.counts
    # Those with a photo go first, since the samples are the first ones.
    order = np.argsort(~np.isin(split.image_ids, list(photos)), kind="stable")
    split = split.subset(order[: arguments.limit or scored])
    tampered = min(max(arguments.tampered or tampered, arguments.samples), len(split))

    scoring, dialogs = subject.scoring(split), [split.dialog(index) for index in range(len(split))]
    stages = scoring(split)
    true = stages[-1][:tampered]
    # Most probes are shorter than the dialogs, so they get batches of their own shapes.
    outcomes = sensitivity.run_probes(task, split, true, lambda own: subject.scoring(own)(own))
    if task.gives_answers:
        outcomes += sensitivity.own_history_outcomes(task, split, stages, tampered, scoring)
    metrics, ranks = Scorecard(task, split, subject.seen).fill(stages)
    figures: dict[str, Any] = {
        "metrics": metrics,
        "by": breakdown.breakdowns(task, split, ranks[-1]),
        "tampered_dialogs": tampered,
        "sensitivity": sensitivity.sensitivity(task, outcomes),
    }
    figures["findings"] = findings(task, figures, chance_level(task, dialogs))
    if arguments.failures:
        shown = samples.failures(sensitivity.true_ranks(dialogs, stages[-1]))
    else:
        shown = samples.most_harmed(outcomes)
    # An image may have several dialogs, and samples of different images say more.
    firsts = np.unique(split.image_ids[[own.dialog for own in shown]], return_index=True)[1]
    shown = [shown[place] for place in sorted(firsts)]
    drawn: dict[str, Any] = {
        "advantages": sensitivity.advantage_map(outcomes),
        "samples": samples.samples(
            task, trained, split, stages, shown[: arguments.samples], photos
        ),
        "loss_chart": None,
    }
    if trained and len(stages) > 1:
        scorer = trained.model.scorer
        temperature = 1 if scorer.generative else scorer.temperature
        shares = breakdown.cumulative_loss(dialogs, stages[0] * temperature)
        drawn["loss_chart"] = curves.loss_chart(shares)
        figures["easy_share"] = {
            f"{t:g}": float(np.interp(-1, breakdown.MARGINS, curve)) for t, curve in shares.items()
        }
    return figures, drawn
