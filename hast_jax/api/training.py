"""`train`: prepare the data, run or resume every phase, and evaluate."""

import argparse
import contextlib
from typing import Any

import jax

from hast_jax.core import hosts
from hast_jax.core.console import say
from hast_jax.core.storage import locked
from hast_jax.data.split import Split
from hast_jax.errors import UserError
from hast_jax.evaluation.overlap import count_shared, shared_images_note
from hast_jax.evaluation.predictor import Predictor
from hast_jax.evaluation.results_folder import ResultsFolder
from hast_jax.evaluation.scorecard import RESULT_FILES, Scorecard
from hast_jax.models.network import Params
from hast_jax.recipes.loading import load_settings
from hast_jax.recipes.registry import build_model
from hast_jax.recipes.settings import Settings
from hast_jax.runs.model_choice import choose
from hast_jax.runs.run_folder import RunFolder
from hast_jax.runs.run_record import RunRecord
from hast_jax.training.initialization import example_batch, initial_params
from hast_jax.training.loop import Trainer
from hast_jax.training.run_plan import plan_run, require_continuable


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    settings = load_settings(arguments.config, arguments.overrides)
    folder = RunFolder(arguments.workdir)
    in_use = f"Another run is using {folder.path}. Stop it, or use a new --workdir."
    with locked(folder.path, in_use) if hosts.is_lead() else contextlib.nullcontext():
        return train(settings, folder)


def train(settings: Settings, run: RunFolder) -> dict[str, Any]:
    """Returns the val metrics. Every check comes before the first write to the run folder."""
    with hosts.lead_first():
        record, phases, val = plan_run(settings, run)
    settings, vocabulary = record.settings, record.vocabulary
    require_continuable(phases, run)

    model = build_model(settings.model, len(vocabulary), settings.data.games)
    if settings.hast.epochs and not hasattr(model.encoder, "state_after"):
        raise UserError(
            f"The encoder {settings.model.encoder} lacks the methods that HAST calls "
            "(docs/hast.md). Add them, or set hast.epochs=0."
        )
    first = next(phase for phase in phases if phase.steps)
    if run.checkpoints(first.name).step("latest"):
        example = example_batch(model, first.split)  # The checkpoints will fill these shapes.
        params = jax.eval_shape(model.init, jax.random.key(0), example)["params"]
    else:
        params = initial_params(model, settings, vocabulary, first.split)
    _announce(record, first.split, val, params)

    run.write(record, first.split)
    validator = Predictor(model, val, settings.eval_batch_size)
    scorecard = Scorecard(val, record.seen)
    Trainer(settings, model, validator, scorecard, run).train(phases, params)

    choice = choose(run, settings)
    say(f"The best on val are {choice}.")
    params = run.checkpoints(choice.phase).restore_params(choice.kind)
    labels = {"split": "val", **choice.labels}
    if first.split.left_out:
        labels["train_left_out"] = first.split.left_out
    scores = validator.scores(params, rerank=choice.stage > 1)
    folder = run.path / "evaluation" / "val"
    results = ResultsFolder.in_run(folder, RESULT_FILES) if hosts.is_lead() else None
    return scorecard.write(scores, labels, results)


def _announce(record: RunRecord, train: Split, val: Split, params: Params) -> None:
    weights = sum(leaf.size for leaf in jax.tree.leaves(params))
    say(
        f"{len(train):,} train and {len(val):,} val dialogs, {len(record.vocabulary):,} words, "
        f"features {record.features}, {weights:,} weights, "
        f"{jax.device_count()} x {jax.default_backend()}."
    )
    for name, split in (("train", train), ("val", val)):
        if counts := [f"{count:,} {reason}" for reason, count in split.left_out.items()]:
            say(f"Left out of {name}: {', '.join(counts)}.")
        split.mention_unknown_words(name)
    if shared := count_shared(val.image_fingerprints(), record.seen.trained_images):
        say(shared_images_note(shared, "val", bool(val.images)))
