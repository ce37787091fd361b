"""Reads and checks HDF5 files of image features."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from hast_jax.core.console import say
from hast_jax.core.files import cut_off, require_file
from hast_jax.errors import UserError, error_context
from hast_jax.tfds_builders.feature_files import (
    FeatureFile,
    Image,
    id_in_name,
    make_image,
    require_sizes,
)

_ID_NAMES = ("image_id", "image_ids", "idx2img")
# Detectors keep at most this many regions, and the coarsest usual grid has 6 x 6 cells.
_MOST_BOXES, _FEWEST_CELLS = 100, 36


@dataclasses.dataclass(frozen=True)
class H5File(FeatureFile):
    channels_first: bool

    @classmethod
    def open(cls, path: Path) -> H5File:
        """Checks the layout, reading no features."""
        with _opened(path) as file:
            shape, channels_first = _dataset(file, "features").shape, _channels_first(file)
            width = shape[1] if channels_first else shape[-1]
            regions = math.prod(shape[1:]) // width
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
            backbone = " ".join(named).strip()
            layout = np.array(counts, int), width, backbone, channels_first
            return cls(
                path,
                ids,
                *layout,
                class_names=_class_names(file, np.arange(regions) < layout[0][:, None]),
            )

    def images(self, rows: slice) -> Iterator[Image]:
        with _opened(self.path) as file:
            features = file["features"][rows]
            if self.channels_first:
                features = np.moveaxis(features, 1, -1)
            features = features.reshape(len(features), -1, self.width)
            if "num_boxes" in file:
                real = np.arange(features.shape[1]) < self.region_counts[rows, None]
            else:
                real = features.any(axis=-1)
            boxes = file["boxes"][rows] if "boxes" in file else None
            classes = file["classes"][rows] if self.class_names else None
            sides = [file[name][rows].ravel() for name in ("image_w", "image_h") if name in file]
            for row, image_id in enumerate(self.image_ids[rows].tolist()):
                own_boxes = np.zeros((0, 4)) if boxes is None else boxes[row][real[row]]
                size = [side[row] for side in sides] if len(sides) == 2 else []
                image = make_image(image_id, features[row][real[row]], own_boxes, size)
                if classes is not None and len(image.features):
                    image = image._replace(classes=self._named(classes[row][real[row]]))
                yield image

    def _named(self, classes: np.ndarray) -> list[str]:
        """A negative number stands for a region without a class."""
        return [self.class_names[int(own)] for own in classes if own >= 0]


def split_attribute(path: Path) -> str:
    with _opened(path) as file:
        return str(file.attrs.get("split", ""))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    require_file(path)
    try:
        with h5py.File(path, "r", locking=False) as file, error_context(path):
            yield file
    except PermissionError:
        raise
    except OSError as error:
        raise cut_off(path, error) from error


def _channels_first(file: h5py.File) -> bool:
    """Tells whether the width comes before the regions or the grid, as PyTorch has it."""
    shape = file["features"].shape
    grid = len(shape) == 4 and (shape[1] == shape[2]) != (shape[2] == shape[3])
    if not (grid or len(shape) in (2, 3)) or 0 in shape:
        raise UserError(f'"features" must be images x regions x width, not {shape}.')
    if len(shape) != 3:
        return grid and shape[2] == shape[3]
    _, first, last = shape
    if (stated := file.attrs.get("channels_first")) is not None:
        if np.ndim(stated) or stated not in (0, 1):
            raise UserError('the attribute "channels_first" must be True or False.')
        return bool(stated)
    if first <= last:
        return False
    if "boxes" in file:
        return _dataset(file, "boxes").shape[1:2] == (last,)
    fills_first = "num_boxes" in file and _dataset(file, "num_boxes")[()].max() > last
    could_be_cells = last >= _FEWEST_CELLS and math.isqrt(last) ** 2 == last
    if not fills_first and (first > _MOST_BOXES or could_be_cells):
        raise UserError(
            f'"features" is {shape}, which may be {last} regions of width {first}, or {first} '
            f"regions of width {last}. With h5py, set the file's attrs['channels_first'] to True "
            "for the former, or to False for the latter."
        )
    return False


def _class_names(file: h5py.File, real: np.ndarray) -> list[str]:
    """Returns none unless they fit the `real` regions. Most models never read them."""
    classes, names = file.get("classes"), file.get("class_names")
    if not (isinstance(classes, h5py.Dataset) and isinstance(names, h5py.Dataset)):
        return []
    are_texts = names.ndim == 1 and h5py.check_string_dtype(names.dtype)
    if are_texts and classes.shape == real.shape and classes.dtype.kind in "fiu":
        places = classes[()][real]
        if np.isin(places[places >= 0], range(len(names))).all():
            return names.asstr("utf-8", "replace")[()].tolist()
    _mention_unfit_classes(file.filename)
    return []


@functools.cache
def _mention_unfit_classes(path: str) -> None:
    say(
        f'No class names are read from {path}. Its "classes" would have to give each region a '
        'place among the texts "class_names", counted from 0.'
    )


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
