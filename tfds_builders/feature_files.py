"""Reads and checks HDF5 files of image features."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from hast_jax.errors import UserError
from hast_jax.files import cut_off, require_file
from hast_jax.tfds_builders.records import located


class Image(NamedTuple):
    image_id: int
    features: np.ndarray  # [R, F] float16; no rows if the file holds nothing for the image
    boxes: np.ndarray  # [R, 4] as in the file, or [0, 4]
    size: np.ndarray  # width and height, or empty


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


def split_label(path: Path) -> str | None:
    """The VisDial v1.0 split that a file is for, by its `split` attribute or else its name."""
    with _opened(path) as file:
        attribute = file.attrs.get("split", "")
    for text in (str(attribute), path.stem):
        # All of COCO 2014, its val part too, lies in VisDial's train split.
        text = re.sub(r"trainval|val2014", "train", text.lower())
        labels = set(re.findall(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])", text))
        if len(labels) == 1:
            return labels.pop()
    return None


@dataclasses.dataclass(frozen=True)
class FeatureFile:
    path: Path
    image_ids: np.ndarray
    regions: int
    width: int

    @classmethod
    def open(cls, path: Path) -> "FeatureFile":
        """Checks the layout, reading no features."""
        with _opened(path) as file:
            ids = _image_ids(file)
            shape = _dataset(file, "features").shape
            if len(shape) not in (2, 3) or 0 in shape:
                raise UserError(f'"features" must be images x regions x width, not {shape}.')
            for name in ("features", "num_boxes", "boxes", "image_w", "image_h"):
                if name in file and _dataset(file, name).shape[:1] != ids.shape:
                    raise UserError(f'"{name}" is {file[name].shape}, for {len(ids)} image ids.')
            regions = shape[1] if len(shape) == 3 else 1
            if "num_boxes" in file and not np.isin(file["num_boxes"], range(regions + 1)).all():
                raise UserError(f'"num_boxes" must lie between 0 and the {regions} regions.')
            if "boxes" in file and file["boxes"].shape[1:] != (regions, 4):
                raise UserError(f'"boxes" is {file["boxes"].shape}, for {regions} regions.')
        return cls(path, ids, regions, shape[-1])

    def images(self, rows: slice) -> Iterator[Image]:
        with _opened(self.path) as file:
            features = file["features"][rows].reshape(-1, self.regions, self.width)
            if "num_boxes" in file:
                real = np.arange(self.regions) < file["num_boxes"][rows][:, None]
            else:
                real = features.any(axis=-1)
            boxes = file["boxes"][rows].astype(np.float32) if "boxes" in file else None
            sides = [file[name][rows] for name in ("image_w", "image_h") if name in file]
        for row, image_id in enumerate(self.image_ids[rows].tolist()):
            # Extractors leave zeros for an image that they failed on.
            kept = real[row] & features[row][real[row]].any()
            yield Image(
                image_id,
                self._halved(features[row][kept], image_id),
                np.zeros((0, 4), np.float32) if boxes is None else boxes[row][kept],
                np.array([side[row] for side in sides] if len(sides) == 2 else [], np.int32),
            )

    def _halved(self, features: np.ndarray, image_id: int) -> np.ndarray:
        limits, largest = np.finfo(np.float16), np.abs(features).max(initial=0)
        if len(features) and not float(limits.smallest_normal) <= largest <= float(limits.max):
            raise UserError(
                f"{self.path}: the largest feature of image {image_id} is {largest}, which half "
                "precision cannot hold. Rescale the features, or extract them again."
            )
        return features.astype(np.float16)


def _dataset(file: h5py.File, name: str) -> h5py.Dataset:
    dataset = file.get(name)
    if not isinstance(dataset, h5py.Dataset):
        raise UserError(f'"{name}" is missing; the file holds {", ".join(list(file)[:8])}.')
    if name not in ("image_id", "image_ids") and dataset.dtype.kind not in "fiub":
        raise UserError(f'"{name}" must hold numbers.')
    return dataset


def _image_ids(file: h5py.File) -> np.ndarray:
    stored = _dataset(file, "image_ids" if "image_ids" in file else "image_id")[()]
    try:
        with np.errstate(invalid="ignore"):
            ids = np.asarray(stored).astype(np.int64)
    except (TypeError, ValueError) as error:
        raise UserError(f"the image ids must be whole numbers ({error}).") from error
    if ids.ndim != 1 or (stored.dtype.kind == "f" and np.any(ids != stored)):
        raise UserError("the image ids must be a list of whole numbers.")
    return ids
