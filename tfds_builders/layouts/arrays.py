"""A NumPy file for each image, named after that image.

The files of one folder count as one feature file, whose path is a pattern such as `feats/*.npy`.
"""

import contextlib
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from hast_jax.core.file_kinds import ARRAY, ZIP, kind_of
from hast_jax.core.files import cut_off, refuse_other_kinds
from hast_jax.errors import UserError, error_context
from hast_jax.tfds_builders.feature_files import Image, require_sizes
from hast_jax.tfds_builders.layouts.axes import Axes
from hast_jax.tfds_builders.layouts.indexed import Entry, IndexedFile

# Their ids collide with COCO's, so each of these collections is a feature file of its own.
_FLICKR = re.compile(r"(VisualDialog_(val|test)2018_)?")
_FEATURES, _BOXES = ("features", "feat", "x", "arr_0"), ("boxes", "bbox")
_STATE_AXES = 'Save each image as regions x width in an .npz file, with its "boxes".'


class ArrayFiles(IndexedFile):
    @classmethod
    def stored_in(cls, path: Path) -> list[Path]:
        if path.is_file():
            return [path]
        files = filter(is_array, path.parent.glob(path.name))
        return sorted(own for own in files if _collection(own) == _collection(path))

    @classmethod
    def entries(cls, path: Path) -> Iterator[Entry]:
        for file in cls.stored_in(path):
            with _opened(file) as arrays:
                axes = _axes(arrays)
            yield Entry(file.stem, axes.regions, axes.width, [file.name, axes.width_first])

    def images(self, rows: slice) -> Iterator[Image]:
        for image_id, (name, width_first) in self.located(rows):
            with _opened(self.path.with_name(name)) as arrays:
                read = {key: np.lib.format.read_array(own) for key, own in arrays.items()}
            sides = [read[side].item() for side in ("image_w", "image_h") if side in read]
            yield Image(
                image_id,
                Axes(0, self.width, width_first).rows(read["features"]),
                read.get("boxes", np.zeros(0)).reshape(-1, 4),
                np.array(sides if len(sides) == 2 else []),
            ).without_padding()


def is_array(path: Path) -> bool:
    """MMF saves notes on each image as `*_info.npy`."""
    hidden = path.name.startswith(".") or path.stem.endswith("_info")
    return path.suffix.lower() in (".npy", ".npz") and not hidden


def pattern_of(file: Path, asked: str) -> Path:
    """Returns the feature file that this array is part of. `asked` is the pattern that found it."""
    prefix = _collection(file)
    return file.with_name(f"{prefix}*{file.suffix}" if prefix or asked == "*" else asked)


def _collection(path: Path) -> str:
    match = _FLICKR.match(path.name)
    return match[0] if match else ""


def _axes(arrays: Mapping[str, IO[bytes]]) -> Axes:
    shapes = {key: _shape(own) for key, own in arrays.items()}
    shape, boxes = shapes["features"], shapes.get("boxes")
    shape = shape[1:] if len(shape) > 2 and shape[0] == 1 else shape  # It was saved as a batch.
    stated = shape[0] != boxes[-2] if shape and boxes and len(boxes) > 1 else None
    axes = Axes.of(shape, stated, _STATE_AXES)
    require_sizes(1, axes.regions, axes.width)
    if boxes is not None and boxes[-2:] != (axes.regions, 4):
        raise UserError(f"its boxes are {boxes}, for {axes.regions} regions.")
    return axes


def _shape(stream: IO[bytes]) -> tuple[int, ...]:
    first = np.lib.format.read_magic(stream) == (1, 0)
    header = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
    shape, _, kind = header(stream)
    if kind.kind not in "fiub":
        found = "pickled objects, which are never run" if kind.hasobject else kind
        raise UserError(f"it holds {found}. Save the features as an array of numbers.")
    return shape


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[dict[str, Any]]:
    """Yields a stream for the features, and for each of the other arrays that are read."""
    try:
        with contextlib.ExitStack() as stack:
            if kind_of(path) == ZIP:
                archive = stack.enter_context(zipfile.ZipFile(path))
                members = _members(path, archive.namelist())
                streams = {key: stack.enter_context(archive.open(own)) for key, own in members}
            else:
                streams = {"features": stack.enter_context(path.open("rb"))}
            with error_context(path):
                yield streams
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        refuse_other_kinds(path, ARRAY, ARRAY, ZIP)
        if not kind_of(path) and path.stat().st_size >= len(np.lib.format.magic(1, 0)):
            raise UserError(f"{path} is not a NumPy array. Write it with numpy.save.") from error
        raise cut_off(path, error) from error


def _members(path: Path, members: list[str]) -> Iterator[tuple[str, str]]:
    names = [own.removesuffix(".npy") for own in members]
    features = names if len(names) == 1 else [own for own in _FEATURES if own in names]
    if not features:
        raise UserError(f'{path} has no array "features". It holds {", ".join(names):.100}.')
    yield "features", f"{features[0]}.npy"
    yield from (("boxes", f"{own}.npy") for own in _BOXES if own in names)
    yield from ((own, f"{own}.npy") for own in ("image_w", "image_h") if own in names)
