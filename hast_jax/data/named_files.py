"""The paths in the data settings, and the files of dialogs that they name outright."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hast_jax.core.files import local_path, require_file
from hast_jax.data.catalogue import SplitOrigin
from hast_jax.data.settings import FILE_KEYS, DataSettings
from hast_jax.errors import UserError
from hast_jax.tfds_builders.layouts.finding import feature_paths
from hast_jax.tfds_builders.source_folder import DialogFiles, version_of


def with_absolute_paths(settings: DataSettings) -> DataSettings:
    """Makes the settings mean the same from any folder.

    A relative path that names nothing here is taken to start at `source_dir`.
    """
    folder = local_path(settings.source_dir)
    if settings.source_dir and folder.is_file():
        if settings.dialogs:
            raise UserError(f"data.source_dir must be a folder, and {folder} is a file.")
        settings, folder = dataclasses.replace(settings, dialogs=str(folder)), folder.parent

    def absolute(text: str) -> str:
        if text.lower() in ("", "auto", "none"):
            return text
        here, there = local_path(text), folder / text
        found = (own for own in (here, there) if own.exists() or feature_paths(own))
        return str(local_path(str(next(found, here))))

    paths: dict[str, Any] = {
        key: absolute(getattr(settings, key)) for key in ("features", "glove", *FILE_KEYS)
    }
    named = [Path(paths[key]) for key in FILE_KEYS if key.endswith("dialogs") and paths[key]]
    beside = next((str(own.parent) for own in named if own.is_file()), "")
    return dataclasses.replace(
        settings, source_dir=str(folder) if settings.source_dir else beside, **paths
    )


def moved_to(settings: DataSettings, source_dir: str) -> DataSettings:
    """Looks for the named files in another folder, and forgets those that it lacks."""

    def moved(path: Path) -> str:
        below = str(path).removeprefix(settings.source_dir).lstrip("/")
        places = (local_path(source_dir) / own for own in (below, path.name))
        return next((str(own) for own in places if own.is_file()), "")

    found: dict[str, Any] = {key: moved(Path(getattr(settings, key))) for key in FILE_KEYS}
    return dataclasses.replace(settings, **found)


class NamedFiles(NamedTuple):
    dialogs: Path | None
    dense: Path | None
    split_by_photo: bool

    @property
    def paths(self) -> list[Path]:
        return [own for own in (self.dialogs, self.dense) if own]

    def find(self, version: str) -> DialogFiles | None:
        """Returns nothing if no file of dialogs is named, so that the folder is to be searched."""
        if not self.dialogs:
            return None
        for path in self.paths:
            require_file(path)
        version = version_of(self.dialogs) if version == "auto" else version
        return DialogFiles(version, self.paths, self.split_by_photo)

    def are_among(self, paths: Sequence[Path]) -> bool:
        return {own.name for own in self.paths} <= {own.name for own in paths}


def named_for(settings: DataSettings, split: str, earlier: SplitOrigin | None) -> NamedFiles:
    """Returns the files that the settings name for the split, or that were named `earlier`."""
    own, labels = (getattr(settings, f"{split}_{kind}", "") for kind in ("dialogs", "dense"))
    shared = settings.dialogs if split != "test" and not own else ""
    dialogs, dense = (local_path(text) if text else None for text in (own or shared, labels))
    if earlier and earlier.named and not dialogs:
        dialogs, *its_dense = earlier.dialogs.paths
        return NamedFiles(dialogs, dense or next(iter(its_dense), None), earlier.split_by_photo)
    return NamedFiles(dialogs, dense, bool(shared))
