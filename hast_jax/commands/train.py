"""`train`: prepare the data, run or resume every phase, and evaluate."""

import argparse
import dataclasses
from typing import Any

import jax
import numpy as np

from hast_jax import hosts
from hast_jax.commands.config_flags import load_settings
from hast_jax.console import say
from hast_jax.data.catalogue import data_folder
from hast_jax.data.preparation import prepare_for_training, settled
from hast_jax.data.split import Split, training_splits, training_vocabulary
from hast_jax.errors import UserError
from hast_jax.evaluation.predictor import Predictor
from hast_jax.evaluation.scorecard import Scorecard
from hast_jax.files import local_path
from hast_jax.models.building import build_model
from hast_jax.models.network import Params
from hast_jax.settings import Settings
from hast_jax.storage import locked, stored_path
from hast_jax.tfds_builders.feature_files import FeatureKind
from hast_jax.tfds_builders.records import located
from hast_jax.training.initialization import example_batch, initial_params, require_same_model
from hast_jax.training.loop import Trainer
from hast_jax.training.run_folder import RunFolder, RunRecord
from hast_jax.training.schedule import Phase, plan_phases, reranks


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    settings, folder = (
        load_settings(arguments.config, arguments.overrides),
        RunFolder(arguments.workdir),
    )
    if not hosts.is_lead():
        return train(settings, folder)
    with locked(
        folder.path, f"Another run is using {folder.path}. Stop it, or use a new --workdir."
    ):
        return train(settings, folder)


def train(settings: Settings, run: RunFolder) -> dict[str, Any]:
    """Returns the val metrics. Every check comes before the first write to the run folder."""
    with hosts.lead_first():
        record, phases, val = plan_run(settings, run)
    settings, vocabulary = record.settings, record.vocabulary
    _require_continuable(phases, run)

    model = build_model(settings.model, len(vocabulary), settings.data.games)
    first = next(phase for phase in phases if phase.steps)
    if run.checkpoints(first.name).step("latest"):
        params = jax.eval_shape(model.init, jax.random.key(0), example_batch(model, first.split))[
            "params"
        ]
    else:
        params = initial_params(model, settings, vocabulary, first.split)
    _announce(record, first.split, val, params)

    run.write(record, first.split)
    validator = Predictor(model, val, settings.eval_batch_size)
    scorecard = Scorecard(val, record.trained_dialogs)
    Trainer(settings, model, validator, scorecard, run).train(phases, params)
    params, labels = run.weights()
    scores = validator.scores(params, reranks(settings, labels["phase"]))
    if first.split.left_out:
        labels["train_left_out"] = first.split.left_out
    return scorecard.write(scores, {"split": "val", **labels}, run.path / "evaluation" / "val")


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


def plan_run(settings: Settings, run: RunFolder) -> tuple[RunRecord, list[Phase], Split]:
    earlier = run.resumable()
    inherited = earlier or (RunFolder(settings.init_from).read() if settings.init_from else None)
    refusal = f"Cannot resume {run.path}"
    if inherited and inherited.settings.data.dataset != settings.data.dataset:
        raise UserError(
            f"{run.path if earlier else settings.init_from} is a run on "
            f"{inherited.settings.data.dataset}, not on {settings.data.dataset}."
        )
    settings = _with_absolute_paths(settings, inherited)
    data, known = settled(settings.data, inherited.origins if inherited else None)
    settings = dataclasses.replace(settings, data=data)
    if earlier:
        with located(refusal):
            earlier.require_same_settings(settings)

    prepared = prepare_for_training(settings.data, known)
    origins = {name: split.origin for name, split in prepared.items()}
    if earlier:
        with located(f"{refusal}, so use a new --workdir or the old files"):
            earlier.require_same_data(origins)
    images = prepared["val"].images
    features = images.kind if images else FeatureKind()
    if inherited and not earlier:
        require_same_model(inherited, settings, features)
    vocabulary = inherited.vocabulary if inherited else training_vocabulary(prepared, settings.data)
    splits = training_splits(prepared, vocabulary, settings.data)
    phases = plan_phases(settings, splits["train"])

    trained = [phase.split.fingerprints() for phase in phases if phase.steps]
    trained += [inherited.trained_dialogs] if inherited else []
    record = RunRecord(
        settings=settings,
        vocabulary=vocabulary,
        origins=origins,
        features=features,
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
    init_from = settings.init_from and str(stored_path(settings.init_from))
    return dataclasses.replace(settings, data=data, init_from=init_from)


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
