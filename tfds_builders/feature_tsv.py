"""Reads and checks the TSV files of bottom-up attention, in its own layout or LXMERT's."""

import base64
import binascii
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hast_jax.core.console import progress
from hast_jax.core.files import read_lines
from hast_jax.errors import UserError, error_context
from hast_jax.tfds_builders.feature_files import FeatureFile, Image, id_in_name, make_image
from hast_jax.tfds_builders.origins import remembered

_CUT_OFF = "the line is cut off or damaged ({}). Download or copy the file again."


class _Row(NamedTuple):
    image_id: int
    size: list[int]
    regions: int
    boxes: bytes
    features: bytes

    @classmethod
    def parse(cls, line: bytes) -> _Row:
        fields = line.split(b"\t")
        if len(fields) not in (6, 10):
            raise UserError(_CUT_OFF.format(f"it has {len(fields)} fields, not 6 or 10"))
        try:
            first, second, regions = (int(float(fields[index])) for index in (1, 2, -3))
        except (ValueError, OverflowError) as error:
            raise UserError("the image's sides and its number of boxes must be numbers.") from error
        size = [first, second] if len(fields) == 6 else [second, first]  # LXMERT has h, then w.
        return cls(id_in_name(fields[0].decode(errors="replace")), size, regions, *fields[-2:])

    def width(self) -> int:
        """Works out the features' width from the length of the text alone."""
        size = len(self.features) // 4 * 3 - self.features[-2:].count(b"=")
        if len(self.features) % 4 or not size or self.regions < 1 or size % (4 * self.regions):
            raise UserError(_CUT_OFF.format(f"its features do not fill {self.regions} regions"))
        return size // (4 * self.regions)

    def image(self) -> Image:
        try:
            boxes, features = (
                np.frombuffer(base64.b64decode(text, validate=True), "<f4").reshape(self.regions, n)
                for text, n in ((self.boxes, 4), (self.features, self.width()))
            )
        except (binascii.Error, ValueError) as error:
            raise UserError(_CUT_OFF.format(error)) from error
        return make_image(self.image_id, features, boxes, self.size)


@dataclasses.dataclass(frozen=True)
class TsvFile(FeatureFile):
    line_numbers: np.ndarray
    offsets: np.ndarray

    @classmethod
    def open(cls, path: Path, data_dir: Path) -> TsvFile:
        """Reads the file through once, and remembers where its images are."""
        numbers, offsets, ids, counts, widths = np.array(remembered(_index, path, data_dir)).T
        with error_context(path):
            return cls(path, ids, counts, int(widths[0]), "", numbers, offsets)

    def images(self, rows: slice) -> Iterator[Image]:
        lines = read_lines(self.path, int(self.offsets[rows][0]))
        for number, (_, _, line) in zip(self.line_numbers[rows], lines, strict=False):
            with error_context(f"{self.path}: line {number}"):
                yield _Row.parse(line).image()


def _index(path: Path) -> list[list[int]]:
    index: list[list[int]] = []
    for number, offset, line in progress(read_lines(path), f"reading {path.name}", unit="image"):
        if not index and line.startswith((b"image_id\t", b"img_id\t")):
            continue
        with error_context(f"{path}: line {number}"):
            row = _Row.parse(line)
            index.append([number, offset, row.image_id, row.regions, row.width()])
            if row.width() != index[0][-1]:
                problem = f"its features are {row.width()} wide, the first {index[0][-1]}"
                raise UserError(_CUT_OFF.format(problem))
    if not index:
        raise UserError(f"{path} holds no image.")
    return index
