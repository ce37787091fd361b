"""Finds a split's files among those that a user downloaded."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hast_jax.core.image_names import Names
from hast_jax.data.catalogue import SplitOrigin
from hast_jax.errors import MissingFileError, UserError
from hast_jax.tfds_builders.feature_files import FeatureFile, held_images
from hast_jax.tfds_builders.layouts.finding import feature_paths, split_by_attribute, split_label
from hast_jax.tfds_builders.layouts.opening import open_features
from hast_jax.tfds_builders.source_folder import IN_COCO


def may_serve(path: Path, origin: SplitOrigin, split: str) -> bool:
    """Tells whether that feature file can hold images of the split.

    An id alone does not identify an image: v1.0 val and test reuse COCO's ids for Flickr photos,
    and users number the photos of each split from 1. So a file that is marked for one split serves
    no other, except for the data sets that lie wholly in COCO, whose ids are unique.
    """
    if origin.split_by_photo:  # One file of dialogs has one set of ids.
        return True
    label, name, version = split_label(path), path.name.lower(), origin.version
    if version in IN_COCO:
        from_flickr = split_by_attribute(path) not in (None, "train", split)
        return not (from_flickr or re.search(r"(val|test)2018", name))
    # These names count as train, but to a user with dialogs of their own they also name a split.
    also_named = re.search(f"train{split}|{split}2014|karpathy_{split}", name)
    return label in (split, None) or (version == "own" and bool(also_named))


def feature_files(
    place: Path, origin: SplitOrigin, split: str, wanted: Names, data_dir: Path
) -> list[FeatureFile]:
    """Returns the files at `place` that may serve the split, and hold most of its images."""
    paths = feature_paths(place, or_lookalikes=True)
    serving = [path for path in paths if may_serve(path, origin, split)]
    if serving and origin.split_by_photo:
        return open_features(serving, data_dir)
    best: list[FeatureFile] = []
    most = -1
    for files in _groups(serving, origin.version, split, data_dir):
        held = len(held_images(wanted, files))
        if held > most:
            best, most = files, held
        if held == len(wanted):
            break
    if not best:
        others = "".join(f" {path.name} is for {split_label(path)}." for path in paths)
        raise MissingFileError(
            f"Found no features for {split} at {place}, so its images are missing."
            f"{others} Point data.features at them, or make them with `hast-jax extract`; "
            "data.features=none trains without."
        )
    return best


def _groups(
    paths: Sequence[Path], version: str, split: str, data_dir: Path
) -> Iterator[list[FeatureFile]]:
    """Yields the sets of files to try: those of each label, then all, if no id is in two."""
    by_label: dict[str | None, list[Path]] = {}
    for path in paths:
        by_label.setdefault(split_label(path), []).append(path)
    preferred = ("train", split, None) if version == "0.9" else (split, None, "train")
    labels = [label for label in dict.fromkeys(preferred) if label in by_label]
    # Outside COCO, a file with more of the same ids may well hold other photos.
    for label in labels if version in IN_COCO else labels[:1]:
        yield open_features(by_label[label], data_dir)
    if version != "1.0" and len(by_label) > 1:
        with contextlib.suppress(UserError):
            yield open_features(paths, data_dir)
