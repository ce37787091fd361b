"""Turns data settings into prepared TFDS data sets, building what is missing.

`finding.py` does the short part, which is enough to check the data, and `convert` the long one.
"""

import dataclasses
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from hast_jax.core.console import say
from hast_jax.core.files import local_path
from hast_jax.data import catalogue, selection, stored_glove
from hast_jax.data.catalogue import Origins, SplitOrigin, data_folder
from hast_jax.data.finding import FoundSplit, find_splits, prepared_dialogs
from hast_jax.data.named_files import with_absolute_paths
from hast_jax.data.other_machines import places_named
from hast_jax.data.settings import DataSettings
from hast_jax.errors import UserError
from hast_jax.tfds_builders.base import working_folder
from hast_jax.tfds_builders.dialog_builder import DialogBuilder
from hast_jax.tfds_builders.image_features import ImageFeatures
from hast_jax.tfds_builders.layouts.finding import feature_origin, feature_paths, split_label


@dataclasses.dataclass(frozen=True)
class PreparedSplit:
    name: str
    origin: SplitOrigin
    dialogs: DialogBuilder
    images: ImageFeatures | None
    kept: np.ndarray
    left_out: dict[str, int]

    def image_fingerprints(self, records: np.ndarray) -> np.ndarray:
        """Returns a number for each of those dialogs that names its image in any file.

        It comes from the image's features, or from its id if the run has no features.
        """
        image_ids = self.dialogs.metadata["image_ids"][records]
        if self.images:
            return self.images.fingerprints[[self.images.row_of[i] for i in image_ids.tolist()]]
        # The Flickr photos of v1.0 val and test reuse COCO's ids, none of which has the top bit.
        from_flickr = self.origin.version == "1.0" and self.name != "train"
        return image_ids.astype(np.uint64) | np.uint64(from_flickr << 63)


def training_names(settings: DataSettings) -> list[str]:
    return ["val"] if settings.train_on_val else ["train", "val"]


def resolve_settings(
    settings: DataSettings, known: Origins | None = None
) -> tuple[DataSettings, Origins]:
    """Returns the settings to use, and the earlier data that stands in for a source folder.

    For a task that needs no images, `auto` becomes `none` if it finds no feature file.
    Paths of features and GloVe that this machine lacks become those of their prepared copies.
    """
    settings = with_absolute_paths(settings)
    if settings.source_dir:
        known = {}
    elif not (known or settings.generated_dialogs):
        known = catalogue.only_entry(settings)
    if settings.features_optional and settings.features == "auto":
        folder = local_path(settings.source_dir)
        found = settings.source_dir and folder.is_dir() and feature_paths(folder)
        if not (known["val"].features if known else found):
            settings = dataclasses.replace(settings, features="none")
    if known and catalogue.names_features(settings):
        settings = _with_prepared_place(settings, known["val"].features_place)
    return stored_glove.with_local_copy(settings), known or {}


def _with_prepared_place(settings: DataSettings, place: str) -> DataSettings:
    elsewhere = str(local_path(settings.features)) != place
    if not (elsewhere and places_named(settings.features, [place], data_folder(settings))):
        return settings
    say(f"Using the features that were prepared from {place}.")
    return dataclasses.replace(settings, features=place)


def prepare_split(
    settings: DataSettings, name: str, known: Origins, started_with: Origins | None = None
) -> PreparedSplit:
    return convert(settings, find_splits(settings, [name], known, started_with))[name]


def as_prepared(settings: DataSettings, name: str, origin: SplitOrigin) -> PreparedSplit | None:
    """Opens the split if all of it is prepared, without a look at its source files."""
    dialogs = prepared_dialogs(settings, origin)
    features, data_dir = origin.features, data_folder(settings)
    if not dialogs:
        return None
    wanted = dialogs.image_names
    images = ImageFeatures(origin=features, data_dir=data_dir, wanted=wanted) if features else None
    if images and not images.is_prepared():
        return None
    chosen = selection.of_split(settings, name, origin, dialogs)
    return _converted(settings, FoundSplit(name, origin, dialogs, chosen, []), images)


def prepare_for_training(
    settings: DataSettings, known: Origins | None = None, started_with: Origins | None = None
) -> dict[str, PreparedSplit]:
    settings, known = resolve_settings(settings, known)
    found = find_splits(settings, training_names(settings), known, started_with)
    for split in found.values():
        if not split.dialogs.metadata["labelled"]:
            raise UserError(f'{split.origin.dialogs.files[0]} has no "gt_index" to train with.')
    return convert(settings, found, catalogued=True)


def convert(
    settings: DataSettings, found: Mapping[str, FoundSplit], catalogued: bool = False
) -> dict[str, PreparedSplit]:
    """Converts the features. `catalogued` lets later runs find the splits without sources."""
    data_dir, images = data_folder(settings), {}
    require_usable(settings, found)
    for name, split in found.items():
        paths, origin = [file.path for file in split.files], split.origin.features
        if paths or origin:
            images[name] = ImageFeatures(
                origin=origin or feature_origin(paths, working_folder(data_dir)),
                data_dir=data_dir,
                wanted=split.dialogs.image_names,
            )
    waiting = [found[name] for name in images if not images[name].is_prepared()]
    _require_space(working_folder(data_dir), feature_bytes(waiting))

    splits = {name: _converted(settings, split, images.get(name)) for name, split in found.items()}
    generated = any(split.dialogs.metadata["generated"] for split in splits.values())
    if catalogued and settings.source_dir and not generated:
        catalogue.enter(settings, {name: split.origin for name, split in splits.items()})
    if catalogued:
        stored_glove.upload(settings)
    return splits


def require_usable(settings: DataSettings, found: Mapping[str, FoundSplit]) -> None:
    """Checks all that can be told without reading the features themselves."""
    with_files = {name: split for name, split in found.items() if split.files}
    for name, split in with_files.items():
        if settings.skip_missing_images and len(split.missing_images):
            _require_own_files(name, split)
        may_skip, paths = settings.skip_missing_images, [file.path for file in split.files]
        selection.with_images(split.dialogs, split.chosen, may_skip, split.held, paths, {})
        first_name, first = next(iter(with_files.items()))
        split.files[0].kind.require(first.files[0].kind, split.files[0].path, f"{first_name}'s")


def _require_own_files(name: str, split: FoundSplit) -> None:
    """Missing images are the only sign that COCO's features stand in for Flickr's."""
    path = split.files[0].path
    if split.origin.version == "1.0" and name != "train" and not split_label(path):
        raise UserError(
            f"{path} lacks {len(split.missing_images)} images of {name}, and may hold others with "
            f'the same ids. To skip them all the same, put "{name}" in the name of its file.'
        )


def feature_bytes(splits: Sequence[FoundSplit]) -> int:
    """Returns the disk space that their features take once prepared."""
    files = {file.path: file for split in splits for file in split.files}
    return sum(int(file.region_counts.sum()) * (2 * file.width + 16) for file in files.values())


def _require_space(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"The prepared features need {needed / 1e9:.1f} GB, but {folder} has "
            f"{free / 1e9:.1f} GB free. Make room, or set data.data_dir."
        )


def _converted(
    settings: DataSettings, split: FoundSplit, images: ImageFeatures | None
) -> PreparedSplit:
    dialogs = split.dialogs
    if not images:
        return PreparedSplit(split.name, split.origin, dialogs, None, *split.chosen)
    images.prepare()
    held = np.array(list(images.row_of), np.int64)
    chosen = selection.of_split(settings, split.name, split.origin, dialogs, images)
    chosen = selection.with_images(
        dialogs, chosen, settings.skip_missing_images, held, images.origin.files, images.faults
    )
    origin = dataclasses.replace(split.origin, features=images.origin)
    return PreparedSplit(split.name, origin, dialogs, images, *chosen)
