"""Finds the feature files at a place, and tells each one's layout and split."""

from collections.abc import Sequence
from pathlib import Path

import h5py

from hast_jax.tfds_builders.feature_files import FeatureFile, split_named
from hast_jax.tfds_builders.layouts import arrays, dan, lua
from hast_jax.tfds_builders.layouts.h5 import H5File
from hast_jax.tfds_builders.layouts.hdf5 import opened
from hast_jax.tfds_builders.layouts.lmdb import LmdbFile, is_lmdb
from hast_jax.tfds_builders.layouts.tsv import TsvFile, is_other_table, is_tsv
from hast_jax.tfds_builders.origins import Origin, content_digest


def layout_of(path: Path) -> type[FeatureFile]:
    """Takes one of the paths that `feature_paths` returns."""
    if path.parent.is_file():
        return lua.LuaFile
    if is_lmdb(path):
        return LmdbFile
    if is_tsv(path):
        return TsvFile
    if arrays.is_array(path) or not path.exists():
        return arrays.ArrayFiles
    with opened(path) as file:
        return dan.DanFile if dan.FEATURES in file and "features" not in file else H5File


def feature_origin(paths: Sequence[Path], data_dir: Path) -> Origin:
    digests = [content_digest(own, data_dir, layout_of(own).stored_in(own)) for own in paths]
    return Origin(list(map(str, paths)), digests)


def digests_of(path: Path, data_dir: Path) -> list[str]:
    """Returns a file's digest, and those that it had before `extract` added photos to it."""
    digests = list(feature_origin([path], data_dir).digests)
    if layout_of(path) is H5File:
        with opened(path) as file:
            digests += str(file.attrs.get("extends", "")).split()
    return digests


def feature_paths(place: Path, or_lookalikes: bool = False) -> list[Path]:
    """Returns the feature files that a file, a folder or a pattern names.

    A lookalike has the ending of a feature file and other content, as a `labels.tsv` does. Opening
    one gives the reason why it is not read, which is worth telling if nothing else is there.
    """
    if place.is_file() or is_lmdb(place):
        return (_held_by(place) if h5py.is_hdf5(place) else []) or [place]
    if place.is_dir():
        paths, asked = list(place.iterdir()), "*"
    else:
        # A folder's own name may hold brackets, so the pattern starts below the last real folder.
        folder = next(path for path in place.parents if path.exists())
        paths, asked = list(folder.glob(str(place.relative_to(folder)))), place.name
    files = sorted(path for path in paths if not path.name.startswith(".") and _looks_like(path))
    found = [own for path in files for own in _held_by(path)]
    # One array alone in a folder is more likely a result than an image.
    if not found and len(images := list(filter(arrays.is_array, paths))) > place.is_dir():
        found = sorted({arrays.pattern_of(own, asked) for own in images})
    return found or (files if or_lookalikes else [])


def _looks_like(path: Path) -> bool:
    if arrays.is_array(path):
        return False
    if path.suffix.lower() in (".h5", ".hdf5") or is_tsv(path) or is_lmdb(path):
        return True
    return not path.suffix and h5py.is_hdf5(path)  # FGA's file has no ending.


def _held_by(path: Path) -> list[Path]:
    if is_lmdb(path):
        return [path]
    if is_tsv(path):
        return [] if is_other_table(path) else [path]
    with opened(path) as file:
        if "features" in file or dan.FEATURES in file:
            return [path]
        return [path / name for name in file if lua.SPLIT_DATASET.fullmatch(name)]


def split_label(path: Path) -> str | None:
    """Returns the split that a file is for, by its `split` attribute or else by its name."""
    # Arrays and databases are often told apart by their folder alone.
    by_folder = split_named(path.parent.name) if "*" in path.name or path.suffix == ".mdb" else None
    return split_by_attribute(path) or split_named(path.name) or by_folder


def split_by_attribute(path: Path) -> str | None:
    if not h5py.is_hdf5(path):
        return None
    with opened(path) as file:
        return split_named(str(file.attrs.get("split", "")))
