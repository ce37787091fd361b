"""`evaluate`: score a run's checkpoint on a split, and write its submission."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from hast_jax.console import say
from hast_jax.data.preparation import prepare_split, require_width
from hast_jax.data.split import Split
from hast_jax.errors import UserError
from hast_jax.evaluation.predictor import Predictor
from hast_jax.evaluation.submissions import write_submission
from hast_jax.files import local_path, write_json
from hast_jax.models.ranker import Params, build_ranker
from hast_jax.settings import DataSettings
from hast_jax.training.run_folder import RunFolder


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    if len(arguments.workdir) > 1:
        raise UserError("evaluate takes one --workdir.")
    folder = RunFolder(local_path(arguments.workdir[0]))
    record = folder.read()
    params, checkpoint = folder.weights(arguments.phase, arguments.checkpoint)
    settings = record.settings

    data = _data_settings(settings.data, arguments)
    prepared = prepare_split(data, arguments.split, record.origins)
    require_width(prepared, record.feature_width, "the run's")
    if (record.origins["train"].version, prepared.origin.version) == ("1.0", "0.9"):
        raise UserError(f"{folder.path} was trained on v1.0, which contains all of v0.9.")
    split = Split(prepared, record.vocabulary, data)

    model = build_ranker(settings.model, len(record.vocabulary))
    predictor = Predictor(model, split, settings.eval_batch_size, arguments.withhold)
    labels = {"split": arguments.split, **checkpoint}
    if arguments.withhold:
        labels["withheld"] = arguments.withhold
    output = folder.path / "evaluation" / _output_name(arguments)
    output = local_path(arguments.output) if arguments.output else output
    return evaluate_and_write(predictor, params, labels, output)


def evaluate_and_write(
    predictor: Predictor, params: Params, labels: dict[str, Any], output: Path
) -> dict[str, Any]:
    say(f"Evaluating {labels['checkpoint']} on {labels['split']}, into {output}")
    metrics, ranks = predictor.evaluate(params)
    metrics |= labels
    write_submission(output / "ranks.json", predictor.dialogs, ranks)
    write_json(output / "metrics.json", metrics)
    return metrics


def _data_settings(trained: DataSettings, arguments: argparse.Namespace) -> DataSettings:
    data = dataclasses.replace(
        trained,
        source_dir=arguments.source_dir,
        data_dir=arguments.data_dir or trained.data_dir,
        features=arguments.features or trained.features,
        version=arguments.version or trained.version,
        generated_dialogs=0 if trained.source_dir else trained.generated_dialogs,
    )
    if data.has_features != trained.has_features:
        raise UserError(f"--features does not fit a run with data.features={trained.features}.")
    if arguments.withhold == "image" and not data.has_features:
        raise UserError("The run has data.features=none, so there is no image to withhold.")
    return data


def _output_name(arguments: argparse.Namespace) -> str:
    """Evaluations of different things get different folders."""
    parts = [
        arguments.split,
        arguments.source_dir and local_path(arguments.source_dir).name,
        arguments.version,
        arguments.phase,
        arguments.checkpoint == "latest" and "latest",
        arguments.withhold and f"without_{arguments.withhold}",
    ]
    return "_".join(filter(None, parts))
