"""Finds a split's files among those that a user downloaded."""

import contextlib
import glob
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hast_jax.errors import MissingFileError, UserError
from hast_jax.settings import VERSIONS
from hast_jax.tfds_builders.feature_files import FeatureFile, split_named
from hast_jax.tfds_builders.feature_h5 import split_attribute
from hast_jax.tfds_builders.image_features import is_tsv, open_features

GAMES = "guesswhat"  # in place of a version


def _names(version: str, split: str) -> tuple[str, str]:
    """A dialog file's name, unpacked and packed."""
    if version in (GAMES, "own"):
        stem = (
            f"guesswhat.{split.replace('val', 'valid')}" if version == GAMES else f"dialogs_{split}"
        )
        return f"{stem}.jsonl", f"{stem}.jsonl.gz"
    return f"visdial_{version}_{split}.json", f"visdial_{version}_{split}.zip"


def dialog_files(folder: Path, version: str, split: str) -> tuple[str, list[Path]]:
    """The version found, and the dialog file, followed by the dense one if there is one."""
    if not folder.is_dir():
        raise MissingFileError(f"The source folder {folder} does not exist.")
    versions = VERSIONS if version == "auto" else (version,)
    found = {
        candidate: folder / name
        for candidate in versions
        for name in reversed(_names(candidate, split))  # so that an unpacked file wins
        if (folder / name).exists()
    }
    if not found:
        names = " or ".join(_names(candidate, split)[0] for candidate in versions)
        raise MissingFileError(f"{folder} has no {names}, plain or packed.")
    if len(found) > 1:
        names = " and ".join(path.name for path in found.values())
        raise UserError(f"{folder} holds {names}. Choose with data.version: {' or '.join(found)}.")
    [(version, path)] = found.items()
    dense = sorted(folder.glob(f"visdial_{version}_{split}*dense*.json"))
    if len(dense) > 1:
        names = ", ".join(path.name for path in dense)
        raise UserError(f"{folder} holds several dense files for {split}: {names}. Keep one.")
    return version, [path, *dense]


def feature_paths(place: Path) -> list[Path]:
    """Those of a file, a folder or a pattern."""
    if place.is_dir():
        paths = [p for p in place.iterdir() if p.suffix.lower() in (".h5", ".hdf5") or is_tsv(p)]
    else:
        paths = [place] if place.exists() else [Path(name) for name in glob.glob(str(place))]
    return sorted(path for path in paths if not path.name.startswith("."))


def split_label(path: Path) -> str | None:
    """The VisDial v1.0 split that a file is for, by its `split` attribute or else its name."""
    return split_named("" if is_tsv(path) else split_attribute(path)) or split_named(path.name)


def feature_files(
    place: Path, version: str, split: str, image_ids: np.ndarray, data_dir: Path
) -> list[FeatureFile]:
    """The files at `place` that hold most of the split's images.

    An id alone does not identify an image: v1.0 val and test reuse COCO's ids for Flickr
    photos. So a file marked for another split is never used, except that the train file, which
    is all of COCO 2014, may serve every split of the other data sets.
    """
    labels = {path: split_label(path) for path in feature_paths(place)}
    best: list[FeatureFile] = []
    most = -1
    for files in _groups(labels, version, split, data_dir):
        held = int(np.isin(image_ids, _ids(files)).sum())
        if held > most:
            best, most = files, held
        if held == len(image_ids):
            break
    if not best:
        others = "".join(f" {path.name} is for {label}." for path, label in labels.items())
        raise MissingFileError(
            f"Found no HDF5 or TSV features for {split} at {place}.{others} Point data.features "
            "at them, or make them with `hast-jax extract`; data.features=none trains without."
        )
    return best


def _groups(
    labels: dict[Path, str | None], version: str, split: str, data_dir: Path
) -> Iterator[list[FeatureFile]]:
    """The files of each label that may serve. Then all of them, if no id is in two."""
    wanted = {"1.0": [split, None], "0.9": ["train", split, None]}
    for label in dict.fromkeys(wanted.get(version, [split, None, "train"])):
        if paths := [path for path in labels if labels[path] == label]:
            yield open_features(paths, data_dir)
    if version != "1.0" and len(set(labels.values())) > 1:
        with contextlib.suppress(UserError):
            yield open_features(list(labels), data_dir)


def _ids(files: list[FeatureFile]) -> np.ndarray:
    return np.concatenate([file.image_ids for file in files])
