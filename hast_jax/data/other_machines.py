"""Matches a path in the settings with a path on the machine that prepared the data."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hast_jax.core.files import in_bucket, local_path
from hast_jax.tfds_builders.layouts.finding import feature_paths


def places_named(path: str, prepared_from: Iterable[str], data_dir: Any) -> set[str]:
    """Returns those of the paths `prepared_from` that `path` means.

    A path such as `fc7/val.h5` or `~/glove.zip` differs from machine to machine. So where it
    names no file, and the data is in a bucket, it means the paths that end as it does.
    """
    here, places = local_path(path), set(prepared_from)
    if str(here) in places:
        return {str(here)}
    if not in_bucket(data_dir) or feature_paths(here):
        return set()
    endings = [_below(here, start) for start in (os.getcwd(), os.path.expanduser("~"))]
    return {
        place
        for place in places
        if any(ending and Path(place).parts[-len(ending) :] == ending for ending in endings)
    }


def _below(path: Path, start: str) -> tuple[str, ...]:
    """Returns the parts of the path after those that it shares with `start`."""
    return tuple(part for part in Path(os.path.relpath(path, start)).parts if part != "..")
