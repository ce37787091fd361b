"""Finds a split's files among those that a user downloaded."""

import glob
from pathlib import Path

import numpy as np

from hast_jax.errors import MissingFileError, UserError
from hast_jax.settings import VERSIONS
from hast_jax.tfds_builders.feature_files import FeatureFile, split_label
from hast_jax.tfds_builders.image_features import require_images


def dialog_files(folder: Path, version: str, split: str) -> tuple[str, list[Path]]:
    """The version found, and the dialog file, followed by the dense one if there is one."""
    if not folder.is_dir():
        raise MissingFileError(f"The source folder {folder} does not exist.")
    versions = VERSIONS if version == "auto" else (version,)
    found = {
        candidate: path
        for candidate in versions
        for ending in ("zip", "json")  # so that an unpacked file wins
        if (path := folder / f"visdial_{candidate}_{split}.{ending}").exists()
    }
    if not found:
        names = " or ".join(f"visdial_{candidate}_{split}.json" for candidate in versions)
        raise MissingFileError(f"{folder} has no {names}, plain or as .zip.")
    if len(found) > 1:
        raise UserError(f"{folder} holds v1.0 and v0.9 of {split}. Choose with data.version.")
    [(version, path)] = found.items()
    dense = sorted(folder.glob(f"visdial_{version}_{split}*dense*.json"))
    if len(dense) > 1:
        names = ", ".join(path.name for path in dense)
        raise UserError(f"{folder} holds several dense files for {split}: {names}. Keep one.")
    return version, [path, *dense]


def feature_files(place: Path, version: str, split: str, image_ids: np.ndarray) -> list[Path]:
    """The files, among those of a folder or pattern, that hold the split's images.

    An id alone does not identify an image: v1.0 val and test reuse COCO's ids for Flickr
    photos. So a file marked for another split is never used, except that v0.9 val lies
    inside v1.0 train.
    """
    if place.is_dir():
        paths = [path for path in place.iterdir() if path.suffix.lower() in (".h5", ".hdf5")]
    else:
        paths = [place] if place.exists() else [Path(name) for name in glob.glob(str(place))]
    labels = {path: split_label(path) for path in sorted(paths) if not path.name.startswith(".")}

    wanted = ["train", split, None] if version == "0.9" else [split, None]
    groups = [[path for path in labels if labels[path] == label] for label in wanted]
    held = [
        (np.concatenate([FeatureFile.open(path).image_ids for path in group]), group)
        for group in groups
        if group
    ]
    if not held:
        others = "".join(f" {path.name} is for {label}." for path, label in labels.items())
        raise MissingFileError(
            f"Found no HDF5 features for {split} at {place}.{others} "
            "Point data.features at them; data.features=none trains without images."
        )
    ids, group = max(held, key=lambda pair: np.isin(image_ids, pair[0]).sum())
    require_images(image_ids, ids, group)
    return group
