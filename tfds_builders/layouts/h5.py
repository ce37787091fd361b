"""HDF5 files with a row for each image and its id, as the challenge starter and `extract` write."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from hast_jax.core.console import say
from hast_jax.errors import UserError
from hast_jax.tfds_builders.feature_files import FeatureFile, Image, ids_of, require_sizes
from hast_jax.tfds_builders.layouts.axes import Axes
from hast_jax.tfds_builders.layouts.hdf5 import dataset, opened

_ID_NAMES = ("image_id", "image_ids", "idx2img")
_STATE_AXES = (
    "With h5py, set the file's attrs['channels_first'] to True for the former, or to False for "
    "the latter."
)


@dataclasses.dataclass(frozen=True)
class H5File(FeatureFile):
    axes: Axes

    @classmethod
    def open(cls, path: Path, data_dir: Path | None = None) -> H5File:
        with opened(path) as file:
            axes = axes_of(file, "features")
            regions = axes.regions
            id_name = next((name for name in _ID_NAMES if name in file), _ID_NAMES[0])
            count = dataset(file, id_name, "fiuSO").size
            for name in ("features", "num_boxes", "boxes", "image_w", "image_h"):
                if name in file and dataset(file, name).shape[:1] != (count,):
                    raise UserError(f'"{name}" is {file[name].shape}, for {count} image ids.')
            counts = file["num_boxes"][()].ravel() if "num_boxes" in file else [regions] * count
            if len(counts) != count or not np.isin(counts, range(regions + 1)).all():
                raise UserError(f'"num_boxes" must lie between 0 and the {regions} regions.')
            if "boxes" in file and file["boxes"].shape[1:] != (regions, 4):
                raise UserError(f'"boxes" is {file["boxes"].shape}, for {regions} regions.')
            named = (str(file.attrs.get(name, "")) for name in ("backbone", "weights"))
            (ids, names), counts = _ids_and_names(file, id_name), np.array(counts, int)
            return cls(
                path,
                ids,
                counts,
                axes.width,
                axes,
                backbone=" ".join(named).strip(),
                names=names,
                class_names=_class_names(file, np.arange(regions) < counts[:, None]),
            )

    def images(self, rows: slice) -> Iterator[Image]:
        with opened(self.path) as file:
            features, counted = file["features"][rows], "num_boxes" in file
            boxes = file["boxes"][rows] if "boxes" in file else None
            classes = file["classes"][rows] if self.class_names else None
            sides = [file[name][rows].ravel() for name in ("image_w", "image_h") if name in file]
        counts = self.region_counts[rows]
        for row, image_id in enumerate(self.image_ids[rows].tolist()):
            regions = self.axes.rows(features[row])
            real = slice(counts[row]) if counted else regions.any(axis=-1)
            yield Image(
                image_id,
                regions[real],
                np.zeros((0, 4)) if boxes is None else boxes[row][real],
                np.array([side[row] for side in sides] if len(sides) == 2 else []),
                () if classes is None else self._named(classes[row][real]),
            )

    def _named(self, classes: np.ndarray) -> list[str]:
        """A negative number stands for a region without a class."""
        return [self.class_names[int(own)] for own in classes if own >= 0]


def axes_of(file: h5py.File, name: str) -> Axes:
    """Checks the shape of a data set of features, and reads none of them."""
    images, *shape = dataset(file, name).shape
    if not images:
        raise UserError(f'"{name}" holds no image.')
    axes = Axes.of(tuple(shape), _stated_width_first(file, shape), _STATE_AXES)
    require_sizes(images, axes.regions, axes.width)
    return axes


def _stated_width_first(file: h5py.File, shape: list[int]) -> bool | None:
    if (stated := file.attrs.get("channels_first")) is not None:
        if np.ndim(stated) or stated not in (0, 1):
            raise UserError('the attribute "channels_first" must be True or False.')
        return bool(stated)
    if len(shape) != 2 or shape[0] <= shape[1]:
        return None
    if "boxes" in file:
        return dataset(file, "boxes").shape[1:2] == (shape[1],)
    fills_first = "num_boxes" in file and dataset(file, "num_boxes")[()].max() > shape[1]
    return False if fills_first else None


def _ids_and_names(file: h5py.File, id_name: str) -> tuple[np.ndarray, list[str]]:
    stored = file[id_name][()].ravel()
    if stored.dtype.kind in "SO":
        names = [bytes(name).decode(errors="replace") for name in stored]
        return ids_of(names), names
    with np.errstate(invalid="ignore"):
        ids = stored.astype(np.int64)
    if np.any(ids != stored):
        raise UserError("the image ids must be whole numbers or text.")
    from_extract = "photo_names" in file and file["photo_names"].shape == ids.shape
    return ids, file["photo_names"].asstr()[()].tolist() if from_extract else []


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
