"""Prepares the data, runs or resumes every phase, and evaluates."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

import jax

from hast_jax.core import hosts
from hast_jax.core.console import say
from hast_jax.core.storage import locked
from hast_jax.data.split import Split
from hast_jax.data.trunk_lengths import rounds_past_positions
from hast_jax.errors import error_context
from hast_jax.evaluation.overlap import count_shared, shared_images_note
from hast_jax.evaluation.predictor import predictor_of
from hast_jax.evaluation.results_folder import ResultsFolder
from hast_jax.evaluation.scorecard import RESULT_FILES, Scorecard
from hast_jax.models.network import Params
from hast_jax.recipes.assembly import build_model
from hast_jax.recipes.loading import Config, load_settings
from hast_jax.recipes.settings import Settings
from hast_jax.runs.model_choice import choose
from hast_jax.runs.run_folder import RunFolder, evaluation_folder
from hast_jax.runs.run_record import RunRecord
from hast_jax.training.initialization import initial_params, weight_shapes
from hast_jax.training.loop import Trainer
from hast_jax.training.rehearsal import rehearse
from hast_jax.training.run_plan import plan_run, require_code_outside, require_continuable


def train(
    config: Config, workdir: str | os.PathLike[str], overrides: Sequence[str] = ()
) -> dict[str, Any]:
    """Trains a recipe in the run folder `workdir`, and returns the best model's val metrics."""
    settings, folder = load_settings(config, overrides), RunFolder(workdir)
    require_code_outside(settings, folder)
    in_use = f"Another run is using {folder.path}. Stop it, or use a new --workdir."
    with locked(folder.path, in_use) if hosts.is_lead() else contextlib.nullcontext():
        return _train(settings, folder)


def _train(settings: Settings, run: RunFolder) -> dict[str, Any]:
    """Every check comes before the first write to the run folder."""
    with hosts.lead_first():
        record, phases, val = plan_run(settings, run)
    settings = record.settings
    require_continuable(phases, run)

    model, trained = build_model(settings, record.tokenizer), [own for own in phases if own.steps]
    first = trained[0]
    if run.checkpoints(first.name).step("latest"):
        params = weight_shapes(model, first.split)  # The checkpoints will fill these.
    else:
        params = initial_params(model, settings, first.split)
    for phase in trained:
        with error_context(f"Phase {phase.name}"):
            rehearse(settings, model, phase, params)
    _announce(record, first.split, val, params)

    # The few dialogs of a dense fine-tuning would give a conversation too few answers.
    only_dense = first.dense and settings.init_from and not run.trained_phases()
    answers = RunFolder(settings.init_from).answers if only_dense else first.split.training_answers
    run.write(record, answers())
    validator = predictor_of(model, val, settings.eval_batch_size)
    scorecard = Scorecard(settings.task, val, record.seen)
    Trainer(settings, model, validator, scorecard, run).train(phases, params)

    choice = choose(run, settings)
    say(f"The best on val are {choice}.")
    params = run.checkpoints(choice.phase).restore_params(choice.kind)
    labels = {"split": "val", **choice.labels}
    if first.split.left_out:
        labels["train_left_out"] = first.split.left_out
    scores = validator.scores(params, rerank=choice.stage > 1)
    folder = evaluation_folder(run.path, ["val"], settings.data.val_limit)
    results = ResultsFolder.in_run(folder, RESULT_FILES) if hosts.is_lead() else None
    return scorecard.write(scores, labels, results)


def _announce(record: RunRecord, train: Split, val: Split, params: Params) -> None:
    weights = sum(leaf.size for leaf in jax.tree.leaves(params))
    details = "".join(f", with {own}" for own in record.region_details)
    say(
        f"{len(train):,} train and {len(val):,} val dialogs, {len(record.tokenizer):,} words, "
        f"features {record.features}{details}, {weights:,} weights, "
        f"{jax.device_count()} x {jax.default_backend()}."
    )
    for name, split in (("train", train), ("val", val)):
        if counts := [f"{count:,} {reason}" for reason, count in split.left_out.items()]:
            say(f"Left out of {name}: {', '.join(counts)}.")
        split.mention_unknown_words(name)
        if rounds := rounds_past_positions(split):
            say(
                f"{rounds:,} rounds of {name} lie past the model's positions, "
                "and lose the oldest rounds of their history."
            )
    if shared := count_shared(val.image_fingerprints(), record.seen.trained_images):
        say(shared_images_note(shared, "val", bool(val.images)))
