"""Where prepared splits came from, so that they can be found without their sources."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from etils import epath

from hast_jax.core.files import in_bucket, local_path, read_json, require_file, write_json
from hast_jax.data.other_machines import places_named
from hast_jax.data.settings import FILE_KEYS, DataSettings
from hast_jax.errors import UserError
from hast_jax.tfds_builders.base import data_root
from hast_jax.tfds_builders.origins import Origin, short_digest


@dataclasses.dataclass(frozen=True)
class SplitOrigin:
    """Run folders and the catalogue keep it as JSON."""

    source_dir: str
    version: str
    dialogs: Origin
    features: Origin | None
    features_place: str  # the file, folder or pattern that named them
    dialogs_version: str = "2.0.0"  # of the prepared dialogs; release 0.1.0 did not record it
    split_by_photo: bool = False  # The file of dialogs holds both train and val.
    named: bool = False  # A setting named that file, so a search of the folder may find another.

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> SplitOrigin:
        features = Origin(**values["features"]) if values["features"] else None
        return cls(**{**values, "dialogs": Origin(**values["dialogs"]), "features": features})

    @property
    def digest(self) -> str:
        return short_digest([self.dialogs.digest, self.features and self.features.digest])


Origins = Mapping[str, SplitOrigin]  # by split


def data_folder(settings: DataSettings) -> epath.Path:
    return data_root(settings.data_dir)


def names_features(settings: DataSettings) -> bool:
    """Tells whether `data.features` is a path."""
    return settings.has_features and settings.features != "auto"


def enter(settings: DataSettings, origins: Origins) -> None:
    """Adds the splits to the entry of their source folder."""
    first = next(iter(origins.values()))
    key = [first.source_dir, first.version, first.features_place, bool(first.features)]
    path = _folder(settings) / f"{short_digest(key)}.json"
    before = read_json(path) if path.exists() else {}
    entry = before | {name: dataclasses.asdict(origin) for name, origin in origins.items()}
    if entry != before:
        write_json(path, entry)


def only_entry(settings: DataSettings) -> Origins:
    """Returns the one prepared train and val that fit the settings."""
    fitting = [
        entry
        for entry in _entries(settings)
        if {"train", "val"} <= entry.keys() and _fits(entry["train"], settings)
    ]
    if names_features(settings):
        places = (entry["train"].features_place for entry in fitting)
        named = places_named(settings.features, places, data_folder(settings))
        fitting = [entry for entry in fitting if entry["train"].features_place in named]
    entries = {(entry["train"].digest, entry["val"].digest): entry for entry in fitting}
    if len(entries) == 1:
        return next(iter(entries.values()))
    for file in filter(None, (getattr(settings, key) for key in FILE_KEYS)):
        require_file(local_path(file))
    folders = ", ".join(sorted({entry["train"].source_dir for entry in entries.values()}))
    held = f"{len(entries)} data sets, from {folders}" if entries else "no prepared data that fits"
    cure = "Set --config.data.source_dir to the folder with the downloaded files."
    if in_bucket(data_folder(settings)):
        cure += (
            " For a VM, do that in `hast-jax prepare`, with a data.data_dir for this data alone."
        )
    raise UserError(f"{data_folder(settings)} holds {held}. {cure}")


def completed(settings: DataSettings, origins: Origins) -> Origins:
    """Returns a run's splits, with any others that were prepared beside its val."""
    for entry in _entries(settings):
        if "val" in entry and entry["val"].digest == origins["val"].digest:
            origins = {**entry, **origins}
    return origins


def _fits(train: SplitOrigin, settings: DataSettings) -> bool:
    if train.version not in settings.versions or settings.version not in ("auto", train.version):
        return False
    if settings.features == "auto":
        return settings.features_optional or bool(train.features)
    return settings.has_features == bool(train.features)


def _folder(settings: DataSettings) -> epath.Path:
    return data_folder(settings) / "hast_jax" / "catalogue"


def _entries(settings: DataSettings) -> list[Origins]:
    return [
        {name: SplitOrigin.from_dict(origin) for name, origin in read_json(path).items()}
        for path in sorted(_folder(settings).iterdir() if _folder(settings).exists() else [])
        if not path.name.startswith(".")
    ]
