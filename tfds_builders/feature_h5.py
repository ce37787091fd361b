"""Reads and checks HDF5 files of image features."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from hast_jax.errors import UserError
from hast_jax.files import cut_off, require_file
from hast_jax.tfds_builders.feature_files import (
    FeatureFile,
    Image,
    id_in_name,
    make_image,
    require_sizes,
)
from hast_jax.tfds_builders.records import located

_ID_NAMES = ("image_id", "image_ids", "idx2img")


class H5File(FeatureFile):
    @classmethod
    def open(cls, path: Path) -> H5File:
        """Checks the layout, reading no features."""
        with _opened(path) as file:
            regions, width = _regions_and_width(_dataset(file, "features").shape)
            require_sizes(len(file["features"]), regions, width)
            id_name = next((name for name in _ID_NAMES if name in file), _ID_NAMES[0])
            count = _dataset(file, id_name).size
            for name in ("features", "num_boxes", "boxes", "image_w", "image_h"):
                if name in file and _dataset(file, name).shape[:1] != (count,):
                    raise UserError(f'"{name}" is {file[name].shape}, for {count} image ids.')
            counts = file["num_boxes"][()].ravel() if "num_boxes" in file else [regions] * count
            if len(counts) != count or not np.isin(counts, range(regions + 1)).all():
                raise UserError(f'"num_boxes" must lie between 0 and the {regions} regions.')
            if "boxes" in file and file["boxes"].shape[1:] != (regions, 4):
                raise UserError(f'"boxes" is {file["boxes"].shape}, for {regions} regions.')
            named = (str(file.attrs.get(name, "")) for name in ("backbone", "weights"))
            ids = _whole_numbers(file[id_name][()].ravel())
            return cls(path, ids, np.array(counts, int), width, " ".join(named).strip())

    def images(self, rows: slice) -> Iterator[Image]:
        with _opened(self.path) as file:
            features = file["features"][rows]
            if features.ndim == 4 and features.shape[1] != features.shape[2]:
                features = np.moveaxis(features, 1, -1)
            features = features.reshape(len(features), -1, self.width)
            if "num_boxes" in file:
                real = np.arange(features.shape[1]) < self.region_counts[rows, None]
            else:
                real = features.any(axis=-1)
            boxes = file["boxes"][rows] if "boxes" in file else None
            sides = [file[name][rows].ravel() for name in ("image_w", "image_h") if name in file]
            for row, image_id in enumerate(self.image_ids[rows].tolist()):
                own_boxes = np.zeros((0, 4)) if boxes is None else boxes[row][real[row]]
                size = [side[row] for side in sides] if len(sides) == 2 else []
                yield make_image(image_id, features[row][real[row]], own_boxes, size)


def split_attribute(path: Path) -> str:
    with _opened(path) as file:
        return str(file.attrs.get("split", ""))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    require_file(path)
    try:
        with h5py.File(path, "r", locking=False) as file, located(path):
            yield file
    except PermissionError:
        raise
    except OSError as error:
        raise cut_off(path, error) from error


def _regions_and_width(shape: tuple[int, ...]) -> tuple[int, int]:
    """A square grid may have its channels before or after it."""
    grid = len(shape) == 4 and (shape[1] == shape[2]) != (shape[2] == shape[3])
    if not (grid or len(shape) in (2, 3)) or 0 in shape:
        raise UserError(f'"features" must be images x regions x width, not {shape}.')
    width = shape[1] if grid and shape[2] == shape[3] else shape[-1]
    return math.prod(shape[1:]) // width, width


def _dataset(file: h5py.File, name: str) -> h5py.Dataset:
    dataset = file.get(name)
    if not isinstance(dataset, h5py.Dataset) or not dataset.shape:
        raise UserError(f'"{name}" is missing; the file holds {", ".join(list(file)[:8])}.')
    if dataset.dtype.kind not in ("fiuSO" if name in _ID_NAMES else "fiub"):
        raise UserError(f'"{name}" must hold numbers.')
    return dataset


def _whole_numbers(stored: np.ndarray) -> np.ndarray:
    if stored.dtype.kind in "SO":
        return np.array([id_in_name(bytes(name).decode(errors="replace")) for name in stored])
    with np.errstate(invalid="ignore"):
        ids = stored.astype(np.int64)
    if np.any(ids != stored):
        raise UserError("the image ids must be whole numbers.")
    return ids
