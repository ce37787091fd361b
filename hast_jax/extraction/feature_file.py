"""The HDF5 file that `extract` makes, and the saved parts that it is made from."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from hast_jax.core.image_names import Names
from hast_jax.errors import UserError
from hast_jax.extraction.backbone import Backbone

Job = dict[str, str]  # the file's attributes, which together decide its content


class Rows(NamedTuple):
    """What became of some consecutive photos."""

    image_id: np.ndarray  # [photos] that could be read
    features: np.ndarray  # [photos, R, F]
    findings: np.ndarray  # [photos, ...] from which the backbone tells boxes and classes
    sizes: np.ndarray  # [photos, 2]
    unreadable: np.ndarray  # [others, 2] strings: the file and the reason
    digests: np.ndarray  # [photos] of their files, by which a later extract knows them


def part_name(photos: int, readable: int) -> str:
    """Names a part by the photos, and the readable ones, up to its end. Names sort in order."""
    return f"{photos:012d}-{readable}.npz"


def ends_of(part: Path) -> tuple[int, int]:
    photos, readable = part.stem.split("-")
    return int(photos), int(readable)


def read_part(part: Path, name: str) -> np.ndarray:
    try:
        with np.load(part) as arrays:
            return arrays.get(name)  # Release 0.1.0 saved no findings, which no grid needs.
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{part} is damaged. Delete {part.parent} to start again.") from error


def lay_out(file: h5py.File, parts: list[Path], backbone: Backbone, names: Names) -> None:
    """Writes all but the features' values, for which it leaves a hole that takes no disk space."""
    image_id, sizes, unreadable = (
        np.concatenate([read_part(part, name) for part in parts])
        for name in ("image_id", "sizes", "unreadable")
    )
    file.update(image_id=image_id, image_w=sizes[:, 0], image_h=sizes[:, 1])
    file["photo_names"] = storable([names[own] for own in image_id.tolist()])
    digests = [read_part(part, "digests") for part in parts]
    if all(own is not None for own in digests):  # The parts of release 0.1.0 have none.
        file["photo_digests"] = np.concatenate(digests)
    file["unreadable"] = json.dumps([{"file": name, "reason": why} for name, why in unreadable])
    shape = len(image_id), *read_part(parts[0], "features").shape[1:]
    for part in parts:
        details = backbone.details(read_part(part, "sizes"), read_part(part, "findings"))
        for name, rows in details.items():
            data_set = file.require_dataset(name, (len(sizes), *rows.shape[1:]), rows.dtype)
            data_set[ends_of(part)[1] - len(rows) : ends_of(part)[1]] = rows
    if backbone.class_names:
        file["class_names"] = backbone.class_names
    features = file.create_dataset("features", shape, np.float16, fill_time="never")
    features[-1, -1, -1] = 0  # The first write gives the data set its place.


def storable(names: list[str]) -> np.ndarray:
    """HDF5 takes only valid UTF-8, which a file's name need not be."""
    return np.array([own.encode(errors="replace") for own in names], h5py.string_dtype())


def move_features(part: Path, assembly: Path, start: int) -> None:
    """Writes past the HDF5 library, so that no kill can harm the file's structure."""
    features = read_part(part, "features")
    row_bytes = features.itemsize * features.shape[1] * features.shape[2]
    with assembly.open("r+b") as file:
        file.seek(start + (ends_of(part)[1] - len(features)) * row_bytes)
        file.write(features.tobytes())
        file.flush()
        os.fsync(file)
    part.unlink()


def summary(path: Path, job: Job) -> dict[str, Any]:
    """Returns what a finished file holds, and refuses one of another backbone or other weights."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            require_same({key: job[key] for key in ("backbone", "weights")}, dict(file.attrs), path)
            images, regions, width = file["features"].shape
            unreadable = json.loads(file["unreadable"][()])
    except (OSError, KeyError) as error:
        raise taken(path, "is not a whole file from extract") from error
    return {"images": images, "regions": regions, "width": width, "unreadable": unreadable}


def require_same(job: Job, found: dict[str, Any], path: Path) -> None:
    if others := [key for key in job if str(found.get(key)) != job[key]]:
        raise taken(path, f"was not made with the same {' and '.join(others)}")


def taken(path: Path, problem: str) -> UserError:
    return UserError(f"{path} exists, and {problem}. Delete it, or choose another --output.")
