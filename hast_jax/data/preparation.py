"""Turns data settings into prepared TFDS data sets, building what is missing."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hast_jax.data import scenes, sources
from hast_jax.errors import MissingFileError, UserError
from hast_jax.files import local_path, read_json, write_json
from hast_jax.settings import DataSettings
from hast_jax.tfds_builders.image_features import ImageFeatures
from hast_jax.tfds_builders.origins import Origin, short_digest
from hast_jax.tfds_builders.visdial import VisdialDialogs


@dataclasses.dataclass(frozen=True)
class SplitOrigin:
    """Where a prepared split came from. Run folders and the catalogue keep it as JSON."""

    source_dir: str
    version: str
    dialogs: Origin
    features: Origin | None
    features_place: str  # the file, folder or pattern that named them

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "SplitOrigin":
        features = Origin(**values["features"]) if values["features"] else None
        return cls(**{**values, "dialogs": Origin(**values["dialogs"]), "features": features})

    @property
    def digest(self) -> str:
        return short_digest([self.dialogs.digest, self.features and self.features.digest])


@dataclasses.dataclass(frozen=True)
class PreparedSplit:
    origin: SplitOrigin
    dialogs: VisdialDialogs
    images: ImageFeatures | None


def data_folder(settings: DataSettings) -> Path:
    return local_path(settings.data_dir or os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets"))


def prepare_split(
    settings: DataSettings, split: str, known: Mapping[str, SplitOrigin]
) -> PreparedSplit:
    """Prepares a split from the source files as they are now.

    With no `source_dir` set, the folder and the features are those of `known`, and where
    their files are gone the data once prepared from them stands in.
    """
    data_dir = data_folder(settings)
    known = {} if settings.source_dir else known
    folder, version = _source_folder(settings, known)
    place = _features_place(settings, folder, known)
    earlier = known.get(split)

    def opened(builder: Any, error: MissingFileError, origin: Origin | None) -> Any:
        if origin and (prepared := builder(origin, data_dir)).is_prepared():
            return prepared
        raise error

    try:
        version, files = sources.dialog_files(folder, version, split)
        dialogs = VisdialDialogs(Origin.of(files, data_dir), data_dir)
    except MissingFileError as error:
        origin = earlier.dialogs if earlier and earlier.version == version else None
        dialogs = opened(VisdialDialogs, error, origin)
    dialogs.prepare()

    images = None
    if settings.has_features:
        image_ids = dialogs.metadata["image_ids"]
        try:
            files = sources.feature_files(place, version, split, image_ids)
            images = ImageFeatures(Origin.of(files, data_dir), data_dir)
        except MissingFileError as error:
            origin = earlier.features if earlier and earlier.features_place == str(place) else None
            images = opened(ImageFeatures, error, origin)
        images.prepare()
        images.rows_of(image_ids)
    origins = dialogs.origin, images.origin if images else None
    return PreparedSplit(SplitOrigin(str(folder), version, *origins, str(place)), dialogs, images)


def prepare_for_training(
    settings: DataSettings, known: Mapping[str, SplitOrigin] | None = None
) -> dict[str, PreparedSplit]:
    """Train and val, or val alone with `train_on_val`.

    They enter the catalogue by which later runs find them without sources.
    """
    if not (known or settings.source_dir or settings.generated_dialogs):
        known = _only_catalogue_entry(settings)
    names = ["val"] if settings.train_on_val else ["train", "val"]
    splits = {name: prepare_split(settings, name, known or {}) for name in names}
    for split in splits.values():
        if not split.dialogs.metadata["labelled"]:
            raise UserError(f'{split.origin.dialogs.files[0]} has no "gt_index" to train with.')
    if settings.train_on_val:
        return splits
    train, val = splits.values()
    if train.origin.version != val.origin.version:
        raise UserError(f"Train and val in {train.origin.source_dir} are of different versions.")
    require_width(val, train.images.width if train.images else 0, "train's")
    if settings.source_dir and not train.dialogs.metadata["generated"]:
        key = [
            train.origin.source_dir,
            train.origin.version,
            train.origin.features_place,
            settings.has_features,
        ]
        entry = {name: dataclasses.asdict(split.origin) for name, split in splits.items()}
        path = _catalogue(settings) / f"{short_digest(key)}.json"
        if not path.exists() or read_json(path) != entry:
            write_json(path, entry)
    return splits


def require_width(split: PreparedSplit, width: int, whose: str) -> None:
    if split.images and split.images.width != width:
        raise UserError(
            f"The features in {split.images.origin.files[0]} are {split.images.width} wide, but "
            f"{whose} are {width} wide. Use features of the same extraction."
        )


def _source_folder(settings: DataSettings, known: Mapping[str, SplitOrigin]) -> tuple[Path, str]:
    if settings.source_dir:
        return local_path(settings.source_dir), settings.version
    if settings.generated_dialogs:
        parent = data_folder(settings) / "hast_jax"
        return scenes.generated_folder(parent, settings.generated_dialogs), settings.version
    val = known["val"]
    return Path(val.source_dir), val.version if settings.version == "auto" else settings.version


def _features_place(settings: DataSettings, folder: Path, known: Mapping[str, SplitOrigin]) -> Path:
    if settings.has_features and settings.features != "auto":
        return local_path(settings.features)
    return Path(known["val"].features_place) if known else folder


def _catalogue(settings: DataSettings) -> Path:
    return data_folder(settings) / "hast_jax" / "catalogue"


def _only_catalogue_entry(settings: DataSettings) -> dict[str, SplitOrigin]:
    entries = {}
    for path in sorted(_catalogue(settings).glob("*.json")):
        entry = {name: SplitOrigin.from_dict(origin) for name, origin in read_json(path).items()}
        train = entry["train"]
        if (
            settings.version in ("auto", train.version)
            and bool(train.features) == settings.has_features
            and _features_place(settings, Path(), entry) == Path(train.features_place)
        ):
            entries[train.digest, entry["val"].digest] = entry
    if len(entries) == 1:
        return next(iter(entries.values()))
    folders = ", ".join(sorted({entry["train"].source_dir for entry in entries.values()}))
    held = f"{len(entries)} data sets, from {folders}" if entries else "no prepared data that fits"
    raise UserError(
        f"{data_folder(settings)} holds {held}. "
        "Set --config.data.source_dir to the folder with the VisDial files."
    )
