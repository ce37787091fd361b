"""Keeps a GloVe file beside the prepared data in a bucket, for machines that lack the file."""

import dataclasses
from pathlib import Path

from hast_jax.core.console import say
from hast_jax.core.files import in_bucket, local_path, read_json, write_json
from hast_jax.core.storage import copy_file
from hast_jax.data.catalogue import data_folder
from hast_jax.data.other_machines import places_named
from hast_jax.data.settings import DataSettings
from hast_jax.errors import UserError
from hast_jax.tfds_builders.base import working_folder
from hast_jax.tfds_builders.origins import Origin, short_digest

_FOLDER = Path("hast_jax", "glove")


def upload(settings: DataSettings) -> None:
    """Copies `data.glove` into the bucket of `data.data_dir`, unless it is there."""
    data_dir = data_folder(settings)
    if not (settings.glove and in_bucket(data_dir)):
        return
    path, local = local_path(settings.glove), working_folder(data_dir)
    if not path.is_file() or path.is_relative_to(local):
        return
    origin = Origin.of([path], local)
    entry, values = data_dir / _FOLDER / f"{short_digest(str(path))}.json", vars(origin)
    if not (entry.exists() and read_json(entry) == values):
        say(f"Uploading {path}")
        copy_file(path, data_dir / _place(origin))
        write_json(entry, values)  # This comes last, so that an interrupted upload never counts.


def find(settings: DataSettings) -> Origin | None:
    """Returns the uploaded file that `data.glove` names, if there is one."""
    data_dir = data_folder(settings)
    if not (settings.glove and in_bucket(data_dir) and (data_dir / _FOLDER).exists()):
        return None
    entries = (path for path in (data_dir / _FOLDER).iterdir() if path.suffix == ".json")
    origins = {own.files[0]: own for own in (Origin(**read_json(path)) for path in entries)}
    named = sorted(places_named(settings.glove, origins, data_dir))
    if len(named) > 1:
        raise UserError(
            f"{data_dir} holds GloVe files from {' and '.join(named)}. "
            "Set data.glove to one of these paths."
        )
    return origins[named[0]] if named else None


def with_local_copy(settings: DataSettings) -> DataSettings:
    """Points `data.glove` at a copy from the bucket, if this machine lacks the file."""
    if not settings.glove or local_path(settings.glove).exists() or not (origin := find(settings)):
        return settings
    data_dir = data_folder(settings)
    copy = working_folder(data_dir) / _place(origin)
    if not copy.exists():
        say(f"Copying the GloVe file that was uploaded from {origin.files[0]}")
        copy_file(data_dir / _place(origin), copy)
    return dataclasses.replace(settings, glove=str(copy))


def _place(origin: Origin) -> Path:
    """The file keeps its name, which tells a zip from text and which a resumed run compares."""
    return _FOLDER / short_digest(vars(origin)) / origin.paths[0].name
