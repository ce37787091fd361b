"""Finds each split's dialogs and features, among source files or data that is already prepared."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hast_jax.core.console import say
from hast_jax.core.files import local_path
from hast_jax.core.image_names import Names
from hast_jax.data import selection, sources
from hast_jax.data.catalogue import Origins, SplitOrigin, data_folder, names_features
from hast_jax.data.named_files import named_for
from hast_jax.data.settings import DataSettings, Selection
from hast_jax.data.synthetic.folders import generated_folder
from hast_jax.errors import MissingFileError, UserError
from hast_jax.tfds_builders.base import working_folder
from hast_jax.tfds_builders.dialog_builder import DialogBuilder
from hast_jax.tfds_builders.feature_files import FeatureFile, held_images
from hast_jax.tfds_builders.image_features import ImageFeatures
from hast_jax.tfds_builders.layouts.finding import digests_of, feature_paths
from hast_jax.tfds_builders.origins import Origin
from hast_jax.tfds_builders.source_folder import dialog_files


@dataclasses.dataclass(frozen=True)
class FoundSplit:
    """Its dialogs are prepared, and its features are located."""

    name: str
    origin: SplitOrigin  # It has features only where prepared ones stand in for the files.
    dialogs: DialogBuilder
    chosen: Selection
    files: list[FeatureFile]

    @property
    def kept(self) -> np.ndarray:
        return self.chosen.kept

    @property
    def wanted(self) -> Names:
        names = self.dialogs.image_names
        return {own: names[own] for own in self.dialogs.metadata["image_ids"][self.kept].tolist()}

    @functools.cached_property
    def held(self) -> np.ndarray:
        return held_images(self.dialogs.image_names, self.files)

    @property
    def missing_images(self) -> np.ndarray:
        needed = self.dialogs.metadata["image_ids"][self.kept]
        return np.setdiff1d(needed, self.held if self.files else needed)


def find_splits(
    settings: DataSettings,
    names: Sequence[str],
    known: Origins,
    started_with: Origins | None = None,
) -> dict[str, FoundSplit]:
    """Finds the splits in the source files as they are now.

    With no `source_dir` set, the folder and the features are those of `known`, and where
    their files are gone the data once prepared from them stands in. A stored run names the
    data that it `started_with`, and keeps it as it was prepared while the files are unchanged.
    """
    known = {} if settings.source_dir else known
    folder, version = _source_folder(settings, known)
    place = Path(known["val"].features_place or folder) if known else folder
    if names_features(settings):
        place = local_path(settings.features)
    found = {}
    for name in names:
        earlier, own = known.get(name), (started_with or {}).get(name)
        origin, dialogs = _find_dialogs(settings, name, folder, version, earlier, own)
        origin = dataclasses.replace(origin, features=None, features_place=str(place))
        chosen = selection.of_split(settings, name, origin, dialogs)
        split = FoundSplit(name, origin, dialogs, chosen, [])
        found[name] = (
            _with_features(settings, split, earlier, own) if settings.has_features else split
        )
    if len({split.origin.version for split in found.values()}) > 1:
        raise UserError(f"The splits in {folder} are of different versions.")
    if len({found[name].origin.split_by_photo for name in found.keys() - {"test"}}) > 1:
        raise UserError(
            "One of train and val has a file of its own, and the other is a part of a file that "
            "is split by photo. Set both data.train_dialogs and data.val_dialogs, or neither."
        )
    return found


def _find_dialogs(
    settings: DataSettings,
    name: str,
    folder: Path,
    version: str,
    earlier: SplitOrigin | None,
    own: SplitOrigin | None,
) -> tuple[SplitOrigin, DialogBuilder]:
    data_dir, named = data_folder(settings), named_for(settings, name, earlier)
    try:
        files = named.find(settings.source_version) or dialog_files(
            folder, version, name, named.dense
        )
    except MissingFileError:
        fits = earlier and earlier.version == version and named.are_among(earlier.dialogs.paths)
        if not (earlier and fits and (dialogs := prepared_dialogs(settings, earlier))):
            raise
        found = earlier
    else:
        origin, dialogs = Origin.of(files.paths, working_folder(data_dir)), None
        if own and own.dialogs.digests == origin.digests:
            dialogs = prepared_dialogs(settings, dataclasses.replace(own, dialogs=origin))
        dialogs = dialogs or settings.builder(origin=origin, data_dir=data_dir)
        found = SplitOrigin(
            source_dir=str(folder),
            version=files.version,
            dialogs=origin,
            features=None,
            features_place="",
            dialogs_version=str(dialogs.version),
            split_by_photo=files.split_by_photo,
            named=bool(named.dialogs),
        )
    dialogs.prepare()
    if found.version == "own" and dialogs.version != dialogs.VERSION:
        say(f"The options of {name} are those that release 0.1.0 built; see the changelog.")
    return found, dialogs


def prepared_dialogs(settings: DataSettings, origin: SplitOrigin) -> DialogBuilder | None:
    dialogs = settings.builder(
        origin=origin.dialogs, data_dir=data_folder(settings), version=origin.dialogs_version
    )
    return dialogs if dialogs.is_prepared() else None


def _with_features(
    settings: DataSettings, split: FoundSplit, earlier: SplitOrigin | None, own: SplitOrigin | None
) -> FoundSplit:
    origin, data_dir = split.origin, data_folder(settings)
    place, local = Path(origin.features_place), working_folder(data_dir)

    def stands_in(features: Origin | None) -> bool:
        return (
            features is not None
            and ImageFeatures(origin=features, data_dir=data_dir).is_prepared()
            and any(sources.may_serve(path, origin, split.name) for path in features.paths)
        )

    features = None
    if own and own.features:
        features = own.features.among(feature_paths(place), lambda own: digests_of(own, local))
    if not stands_in(features):
        try:
            files = sources.feature_files(place, origin, split.name, split.wanted, local)
            return dataclasses.replace(split, files=files)
        except MissingFileError:
            features = (
                earlier.features if earlier and Path(earlier.features_place) == place else None
            )
            if not stands_in(features):
                raise
    return dataclasses.replace(split, origin=dataclasses.replace(origin, features=features))


def _source_folder(settings: DataSettings, known: Origins) -> tuple[Path, str]:
    version = settings.source_version
    if settings.source_dir:
        return local_path(settings.source_dir), version
    if settings.generated_dialogs:
        parent = working_folder(data_folder(settings)) / "hast_jax"
        return generated_folder(parent, settings), version
    return Path(known["val"].source_dir), known["val"].version if version == "auto" else version
