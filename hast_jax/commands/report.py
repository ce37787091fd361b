"""`report`: one HTML page on what a run has learnt, and on how it uses its history."""

import argparse
from collections.abc import Mapping
from typing import Any

import numpy as np

from hast_jax.api.request import Request
from hast_jax.core.console import say
from hast_jax.core.files import local_path, write_text
from hast_jax.core.keys import assemble
from hast_jax.core.padding import NONE
from hast_jax.core.storage import stored_path
from hast_jax.data.split import Split
from hast_jax.errors import UserError
from hast_jax.evaluation.own_photos import require_own_photos
from hast_jax.evaluation.results_folder import require_writable
from hast_jax.evaluation.scorecard import Scorecard
from hast_jax.extraction.photos import PhotoFile, open_photos
from hast_jax.report import breakdown, page, sensitivity
from hast_jax.report.samples import samples
from hast_jax.runs.metrics_log import read_log
from hast_jax.runs.trained_run import TrainedRun

MOST_SAMPLES = 100


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    output = stored_path(arguments.output)
    if output.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--output must name a file that ends in .html, not {output}.")
    if output.exists() and not page.is_report(output.read_bytes()):
        raise UserError(f"{output} exists, and is not a report. Give another --output.")
    require_writable(output.parent)
    if arguments.samples > MOST_SAMPLES:
        raise UserError(f"--samples must be at most {MOST_SAMPLES}.")
    request = assemble(Request, arguments)
    trained = request.load(arguments.workdir)
    split = trained.split(arguments.split, request.data).by_image_id()
    if NONE in split.dialog(0).targets:
        raise UserError(f"{arguments.split} has no true answers to report on. Use --split val.")
    with open_photos(list(map(local_path, arguments.images))) as photos:
        if photos:
            require_own_photos(photos, split, arguments.split, trained.split)
        figures, drawn = _measure(trained, split, photos, arguments)
    figures = {"split": arguments.split, **trained.choice.labels, **figures}
    about = {"name": trained.path.name, "settings": trained.record.settings, "total": len(split)}
    curves = page.learning_curves(read_log(trained.path))
    write_text(output, page.render(task=trained.task, curves=curves, **about, **figures, **drawn))
    say(f"Wrote {output}")
    return {"report": str(output), **figures}


def _measure(
    trained: TrainedRun,
    split: Split,
    photos: Mapping[int, PhotoFile],
    arguments: argparse.Namespace,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the figures, which are printed too, and what is only drawn."""
    task, scorer = trained.task, trained.model.scorer
    scored, tampered = (200, 20) if scorer.generative else (2000, 200)
    # Those with a photo go first, since the samples are the first ones.
    order = np.argsort(~np.isin(split.image_ids, list(photos)), kind="stable")
    split = split.subset(order[: arguments.limit or scored])
    tampered = min(max(arguments.tampered or tampered, arguments.samples), len(split))

    stages, dialogs = trained.scores(split), [split.dialog(index) for index in range(len(split))]
    outcomes = sensitivity.run_probes(task, split, stages[-1][:tampered], trained.scores)
    figures = {
        "metrics": Scorecard(task, split, trained.seen(assemble(Request, arguments).data)).fill(
            stages
        )[0],
        "by": breakdown.breakdowns(
            task, split, dialogs, sensitivity.true_ranks(dialogs, stages[-1])
        ),
        "tampered_dialogs": tampered,
        "sensitivity": sensitivity.sensitivity(task, outcomes),
    }
    drawn: dict[str, Any] = {
        "advantages": sensitivity.advantage_map(outcomes),
        "samples": samples(trained, split, stages, outcomes, arguments.samples, photos),
        "loss_chart": None,
    }
    if len(stages) > 1:
        temperature = 1 if scorer.generative else scorer.temperature
        curves = breakdown.cumulative_loss(dialogs, stages[0] * temperature)
        drawn["loss_chart"] = page.loss_chart(curves)
        figures["easy_share"] = {
            f"{t:g}": float(np.interp(-1, breakdown.MARGINS, curve)) for t, curve in curves.items()
        }
    return figures, drawn
