"""The HDF5 files of DAN, MVAN and SGL, whose image ids are in a pickle beside each file.

The pickle maps an id to a number k. `pos_boxes[k]` gives the image's rows of `image_features`.
A file with the same number of regions for all images has no `pos_boxes`, and k is the row.
"""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hast_jax.core.pickles import read_pickle
from hast_jax.errors import UserError, error_context
from hast_jax.tfds_builders.feature_files import FeatureFile, Image, ids_of
from hast_jax.tfds_builders.layouts.hdf5 import dataset, opened

FEATURES = "image_features"


@dataclasses.dataclass(frozen=True)
class DanFile(FeatureFile):
    spans: np.ndarray  # [images, 2] each image's first row, and the row after its last

    @classmethod
    def stored_in(cls, path: Path) -> list[Path]:
        return [path, path.with_name(f"{path.stem.removesuffix('_btmup_f')}_imgid2idx.pkl")]

    @classmethod
    def open(cls, path: Path, data_dir: Path) -> DanFile:
        index = cls.stored_in(path)[1]
        if not index.is_file():
            raise UserError(f"{path} holds no image ids. Put its {index.name} beside it.")
        with opened(path) as file:
            shape = dataset(file, FEATURES).shape
            if len(shape) == 3:
                spans = np.arange(shape[0])[:, None] + [0, 1]
            else:
                spans = dataset(file, "pos_boxes")[()].astype(np.int64)
            fit = len(shape) in (2, 3) and all(shape) and spans.shape[1:] == (2,)
            if not fit or spans.min() < 0 or spans.max() > shape[0] or np.diff(spans).min() < 0:
                raise UserError(
                    f'"pos_boxes" does not give rows of "{FEATURES}", which is {shape}.'
                )
            if "image_bb" in file and file["image_bb"].shape != (*shape[:-1], 4):
                raise UserError(f'"image_bb" is {file["image_bb"].shape}, for features of {shape}.')
        with error_context(index):
            names, places = _in_file_order(read_pickle(index.read_bytes()), len(spans))
        counts = np.diff(spans[places]).ravel() * (shape[1] if len(shape) == 3 else 1)
        return cls(path, ids_of(names), counts, shape[-1], spans[places], names=names)

    def images(self, rows: slice) -> Iterator[Image]:
        with opened(self.path) as file:
            features, pixels, scaled = map(file.get, (FEATURES, "image_bb", "spatial_features"))
            for image_id, span in zip(self.image_ids[rows].tolist(), self.spans[rows], strict=True):
                own = slice(*span)
                image = Image(image_id, features[own].reshape(-1, self.width))
                if pixels is not None:
                    image = image._replace(boxes=pixels[own].reshape(-1, 4))
                if pixels is not None and scaled is not None:
                    image = image._replace(size=_size(image.boxes, scaled[own]))
                yield image


def _in_file_order(index: object, count: int) -> tuple[list[str], list[int]]:
    if not isinstance(index, dict) or not index:
        raise UserError("it must map each image id to a number.")
    if not all(isinstance(k, int | np.integer) and 0 <= k < count for k in index.values()):
        raise UserError(f"it must give places among the {count} images of its HDF5 file.")
    ordered = sorted(index, key=index.__getitem__)
    return list(map(str, ordered)), [index[own] for own in ordered]


def _size(pixels: np.ndarray, scaled: np.ndarray) -> np.ndarray:
    """The file has each box both in pixels and as a share of the image, which gives its sides."""
    shares = scaled[..., 2:4].reshape(-1, 2).sum(axis=0)
    return np.rint(pixels[:, 2:].sum(axis=0) / shares) if np.all(shares > 0) else np.zeros(0)
