"""`train`: prepare the data, run or resume every phase, and evaluate."""

import argparse
import dataclasses
from typing import Any

import jax
import numpy as np

from hast_jax.commands.config_flags import load_settings
from hast_jax.console import say
from hast_jax.data.preparation import data_folder, prepare_for_training
from hast_jax.data.split import Split, training_splits, training_vocabulary
from hast_jax.errors import UserError
from hast_jax.evaluation.predictor import Predictor
from hast_jax.evaluation.scorecard import Scorecard
from hast_jax.files import local_path
from hast_jax.models.ranker import build_ranker
from hast_jax.settings import Settings
from hast_jax.tfds_builders.records import located
from hast_jax.training import parallel
from hast_jax.training.initialization import initial_params
from hast_jax.training.loop import Trainer
from hast_jax.training.run_folder import RunFolder, RunRecord
from hast_jax.training.schedule import Phase, plan_phases, reranks


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    settings = load_settings(arguments.config, arguments.overrides)
    return train(settings, RunFolder(local_path(arguments.workdir)))


def train(settings: Settings, run: RunFolder) -> dict[str, Any]:
    """Returns the val metrics. Every check comes before the first write to the run folder."""
    record, phases, val = _plan_run(settings, run)
    settings, vocabulary = record.settings, record.vocabulary
    _require_continuable(phases, run)

    model = build_ranker(settings.model, len(vocabulary))
    first = next(phase for phase in phases if phase.steps)
    if run.checkpoints(first.name).step("latest"):
        params, _ = run.weights(kind="latest")
    else:
        params = initial_params(model, settings, vocabulary, first.split)
    weights = sum(leaf.size for leaf in jax.tree.leaves(params))
    say(
        f"{len(first.split):,} train and {len(val):,} val dialogs, {len(vocabulary):,} "
        f"words, {weights:,} weights, {parallel.device_count()} x {jax.default_backend()}."
    )

    run.write(record)
    validator = Predictor(model, val, settings.eval_batch_size)
    scorecard = Scorecard(val, record.trained_dialogs)
    Trainer(settings, model, validator, scorecard, run, record.generated).train(phases, params)
    params, labels = run.weights()
    scores = validator.scores(params, reranks(settings, labels["phase"]))
    return scorecard.write(scores, {"split": "val", **labels}, run.path / "evaluation" / "val")


def _plan_run(settings: Settings, run: RunFolder) -> tuple[RunRecord, list[Phase], Split]:
    earlier = run.resumable()
    refusal = f"Cannot resume {run.path}"
    if earlier:
        with located(refusal):
            earlier.require_same_settings(settings)
    source = RunFolder(local_path(settings.init_from)) if settings.init_from else None
    inherited = earlier or (source.read() if source else None)
    settings = _with_absolute_paths(settings, inherited)

    prepared = prepare_for_training(settings.data, inherited.origins if inherited else None)
    origins = {name: split.origin for name, split in prepared.items()}
    if earlier:
        with located(f"{refusal}, so use a new --workdir or the old files"):
            earlier.require_same_data(origins)
    first = next(iter(prepared.values()))
    vocabulary = inherited.vocabulary if inherited else training_vocabulary(prepared, settings.data)
    splits = training_splits(prepared, vocabulary, settings.data)
    phases = plan_phases(settings, splits["train"])

    trained = [phase.split.fingerprints() for phase in phases if phase.steps]
    trained += [inherited.trained_dialogs] if inherited else []
    record = RunRecord(
        settings=settings,
        vocabulary=vocabulary,
        origins=origins,
        feature_width=first.images.width if first.images else 0,
        generated=any(split.generated for split in splits.values()),
        trained_dialogs=np.unique(np.concatenate(trained)),
    )
    return record, phases, splits["val"]


def _with_absolute_paths(settings: Settings, earlier: RunRecord | None) -> Settings:
    """So that the saved config means the same from any folder."""

    def absolute(path: str) -> str:
        return path if path.lower() in ("", "auto", "none") else str(local_path(path))

    data = settings.data
    if earlier and not data.data_dir:
        data = dataclasses.replace(data, data_dir=earlier.data_dir)
    data = dataclasses.replace(
        data,
        source_dir=absolute(data.source_dir),
        data_dir=str(data_folder(data)),
        features=absolute(data.features),
        glove=absolute(data.glove),
    )
    return dataclasses.replace(settings, data=data, init_from=absolute(settings.init_from))


def _require_continuable(phases: list[Phase], run: RunFolder) -> None:
    for phase in phases:
        checkpoints = run.checkpoints(phase.name)
        latest, best = checkpoints.step("latest"), checkpoints.step("best")
        # A run that broke off at its first validation has a best and no latest, and may restart.
        if (
            best
            and not latest
            and (best > phase.steps_per_epoch or run.trained_phases()[-1] != phase.name)
        ):
            raise UserError(
                f"Cannot resume {run.path}: {checkpoints.folder / 'latest'} is gone. "
                "Start a new --workdir with init_from."
            )
        done = max(latest, best)
        if done > phase.steps:
            raise UserError(
                f"Cannot resume {run.path}: phase {phase.name} has run {done} steps, but "
                f"{phase.name}.epochs and max_steps now allow {phase.steps}."
            )
