"""`train`: prepare the data, run or resume every phase, and evaluate."""

import argparse
import dataclasses
from collections.abc import Mapping
from typing import Any

import jax

from hast_jax.commands.config_flags import load_settings
from hast_jax.commands.evaluate import evaluate_and_write
from hast_jax.console import say
from hast_jax.data.loader import Loader
from hast_jax.data.preparation import PreparedSplit, data_folder, prepare_for_training
from hast_jax.data.split import Split
from hast_jax.data.vocabulary import Vocabulary
from hast_jax.errors import UserError
from hast_jax.evaluation.predictor import Predictor
from hast_jax.files import local_path
from hast_jax.models.ranker import build_ranker
from hast_jax.settings import Settings
from hast_jax.tfds_builders.records import located
from hast_jax.training import parallel
from hast_jax.training.initialization import initial_params
from hast_jax.training.loop import Trainer
from hast_jax.training.run_folder import RunFolder, RunRecord
from hast_jax.training.schedule import Phase, plan_phases


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    settings = load_settings(arguments.config, arguments.overrides)
    return train(settings, RunFolder(local_path(arguments.workdir)))


def train(settings: Settings, run: RunFolder) -> dict[str, Any]:
    """Returns the val metrics. Every check comes before the first write to the run folder."""
    record, prepared = _plan_run(settings, run)
    settings, vocabulary = record.settings, record.vocabulary
    train_split, val_split = (
        Split(split, vocabulary, settings.data) for split in prepared.values()
    )
    loader = Loader(train_split, settings.batch_size, parallel.device_count(), training=True)
    phases = plan_phases(settings, loader.steps_per_epoch)
    _require_no_shorter(phases, run)

    model = build_ranker(settings.model, len(vocabulary))
    if run.checkpoints(next(phase.name for phase in phases if phase.steps)).step("latest"):
        params, _ = run.weights(kind="latest")
    else:
        params = initial_params(model, settings, vocabulary, loader.example())
    weights = sum(leaf.size for leaf in jax.tree.leaves(params))
    say(
        f"{len(train_split):,} train and {len(val_split):,} val dialogs, {len(vocabulary):,} "
        f"words, {weights:,} weights, {parallel.device_count()} x {jax.default_backend()}."
    )

    run.write(record)
    validator = Predictor(model, val_split, settings.eval_batch_size)
    Trainer(settings, model, loader, validator, run, record.generated).train(phases, params)
    params, labels = run.weights()
    output = run.path / "evaluation" / "val"
    return evaluate_and_write(validator, params, {"split": "val", **labels}, output)


def _plan_run(settings: Settings, run: RunFolder) -> tuple[RunRecord, dict[str, PreparedSplit]]:
    earlier = run.resumable()
    refusal = f"Cannot resume {run.path}"
    if earlier:
        with located(refusal):
            earlier.require_same_settings(settings)
    settings = _with_absolute_paths(settings, earlier)
    source = RunFolder(local_path(settings.init_from)) if settings.init_from else None
    inherited = earlier or (source.read() if source else None)

    prepared = prepare_for_training(settings.data, earlier.origins if earlier else None)
    origins = {name: split.origin for name, split in prepared.items()}
    if earlier:
        with located(refusal):
            earlier.require_same_data(origins)
    vocabulary = inherited.vocabulary if inherited else _vocabulary(prepared, settings)
    images = prepared["train"].images
    generated = any(split.dialogs.metadata["generated"] for split in prepared.values())
    width = images.width if images else 0
    return RunRecord(settings, vocabulary, origins, width, generated), prepared


def _vocabulary(prepared: Mapping[str, PreparedSplit], settings: Settings) -> Vocabulary:
    counts = prepared["train"].dialogs.word_counts()
    return Vocabulary.from_counts(counts, settings.data.min_word_count)


def _with_absolute_paths(settings: Settings, earlier: RunRecord | None) -> Settings:
    """So that the saved config means the same from any folder."""

    def absolute(path: str) -> str:
        return path if path.lower() in ("", "auto", "none") else str(local_path(path))

    data = settings.data
    data = dataclasses.replace(
        data,
        source_dir=absolute(data.source_dir),
        data_dir=str(data_folder(earlier.settings.data if earlier and not data.data_dir else data)),
        features=absolute(data.features),
        glove=absolute(data.glove),
    )
    return dataclasses.replace(settings, data=data, init_from=absolute(settings.init_from))


def _require_no_shorter(phases: list[Phase], run: RunFolder) -> None:
    for phase in phases:
        checkpoints = run.checkpoints(phase.name)
        done = max(checkpoints.step("latest"), checkpoints.step("best"))
        if done > phase.steps:
            raise UserError(
                f"Cannot resume {run.path}: phase {phase.name} has run {done} steps, but "
                f"{phase.name}.epochs and max_steps now allow {phase.steps}."
            )
