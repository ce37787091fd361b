"""Checks that a new VM would find all that a job needs, before that VM is paid for.

`launch/` runs `python -m hast_jax.preflight ARGS...` in a copy of the code that it uploads.
The check writes nothing to the bucket. It reads small files, and any pretrained model of a run.
"""

import argparse
import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

from hast_jax.commands import flags
from hast_jax.core import runtime, streams
from hast_jax.core.bucket_errors import reaching_buckets
from hast_jax.core.files import in_bucket, local_path
from hast_jax.core.storage import stored_path
from hast_jax.data import catalogue, stored_glove
from hast_jax.data.catalogue import Origins, data_folder
from hast_jax.data.preparation import resolve_settings, training_names
from hast_jax.data.settings import DataSettings
from hast_jax.errors import UserError
from hast_jax.pretrained.hub import names_folder
from hast_jax.pretrained.weights import TENSORS
from hast_jax.recipes.assembly import published_tokenizer
from hast_jax.recipes.loading import load_settings
from hast_jax.runs.model_choice import choose
from hast_jax.runs.run_folder import RunFolder
from hast_jax.runs.run_record import RunRecord
from hast_jax.tfds_builders.image_features import ImageFeatures
from hast_jax.training.initialization import require_same_model

_PREPARE = "Run `hast-jax prepare` with the same settings and the source folder first."


def main(argv: Sequence[str]) -> int:
    """Returns the exit status, after one line on the first thing that the job would lack."""
    runtime.configure()
    try:
        arguments = flags.parse(list(argv), __doc__)
        with reaching_buckets():
            (_check_evaluation if arguments.command == "evaluate" else _check_training)(arguments)
    except (UserError, OSError) as error:
        streams.write_message(f"error: {error}")
        return 1
    return 0


def _check_training(arguments: argparse.Namespace) -> None:
    config = arguments.config.partition(":")[0]
    if Path(config).is_file() and not _is_uploaded(config):
        raise UserError(f"--config {config} is not uploaded. Put it in configs/ and git add it.")
    settings = load_settings(arguments.config, arguments.overrides)
    _require_bucket("--workdir", arguments.workdir)
    _require_bucket("data.data_dir", settings.data.data_dir)
    _refuse_source_folder("data.source_dir", settings.data.source_dir)

    run = RunFolder(arguments.workdir)
    inherited = earlier = run.resumable()
    if settings.init_from and not earlier:
        inherited = _trained_run("init_from", settings.init_from, settings.init_phase)
        require_same_model(inherited, settings, inherited.features)
    # Without GloVe, since settling it would copy the whole file to this machine.
    data, known = resolve_settings(
        dataclasses.replace(settings.data, glove=""), inherited.origins if inherited else None
    )
    data = dataclasses.replace(data, glove=settings.data.glove)
    if earlier:
        earlier.require_same_settings(
            dataclasses.replace(settings, data=data), run.trained_phases()
        )
    if not data.generated_dialogs:
        _require_prepared(data, known, training_names(data))
    if data.glove and not (inherited or _is_uploaded(data.glove) or stored_glove.find(data)):
        raise UserError(f"{data_folder(data)} lacks data.glove={data.glove}. {_PREPARE}")
    if (model := settings.model.pretrained) and not inherited:
        if names_folder(model) and not _is_uploaded(f"{model}/{TENSORS}"):
            raise UserError(
                f"A new VM does not have the folder model.pretrained={model}. "
                "Give a Hugging Face name."
            )
        published_tokenizer(settings, with_weights=False)


def _check_evaluation(arguments: argparse.Namespace) -> None:
    _refuse_source_folder("--source_dir", arguments.source_dir)
    if arguments.output:
        _require_bucket("--output", arguments.output)
    for workdir in arguments.workdir:
        record = _trained_run("--workdir", workdir, arguments.phase, arguments.checkpoint)
        own = record.settings.data
        data = dataclasses.replace(
            own,
            data_dir=arguments.data_dir or own.data_dir,
            features=arguments.features or own.features,
        )
        _require_bucket("--data_dir", data.data_dir)
        name = "val" if data.train_on_val and arguments.split != "test" else arguments.split
        if own.source_dir or not own.generated_dialogs:
            _require_prepared(data, catalogue.completed(data, record.origins), [name])


def _is_uploaded(file: str) -> bool:
    return local_path(file).is_file() and local_path(file).is_relative_to(Path.cwd())


def _require_bucket(name: str, place: str) -> None:
    if not in_bucket(place):
        raise UserError(f"{name} must be gs://BUCKET/..., not '{place}': a new VM has no files.")
    bucket = f"gs://{place.removeprefix('gs://').partition('/')[0]}"
    if not stored_path(bucket).exists():
        raise UserError(f"The bucket {bucket} of {name} does not exist.")


def _refuse_source_folder(name: str, folder: str) -> None:
    if folder:
        raise UserError(f"A new VM does not have {folder}. Prepare it first, and leave {name} out.")


def _trained_run(name: str, workdir: str, phase: str, kind: str = "best") -> RunRecord:
    _require_bucket(name, workdir)
    folder = RunFolder(workdir)
    record = folder.read()
    choose(folder, record.settings, phase, kind)  # It refuses a run without that checkpoint.
    return record


def _require_prepared(data: DataSettings, known: Origins, names: Sequence[str]) -> None:
    data_dir, dialogs = data_folder(data), data.builder
    for name in names:
        origin = known.get(name)
        if not (origin and dialogs.is_stored(origin.dialogs, data_dir, origin.dialogs_version)):
            raise UserError(f"{data_dir} lacks the dialogs of {name}. {_PREPARE}")
        if not data.has_features:
            continue
        if not (origin.features and ImageFeatures.is_stored(origin.features, data_dir)):
            raise UserError(f"{data_dir} lacks the features of {name}. {_PREPARE}")
        if data.features != "auto" and str(local_path(data.features)) != origin.features_place:
            raise UserError(
                f"The features of {name} were prepared from {origin.features_place}, and a new VM "
                f"does not have {data.features}."
            )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
