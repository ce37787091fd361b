"""What the layouts share that must be read through once before their images are known."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from hast_jax.core.console import progress
from hast_jax.errors import UserError, error_context
from hast_jax.tfds_builders.feature_files import FeatureFile, ids_of
from hast_jax.tfds_builders.origins import remembered


class Entry(NamedTuple):
    name: str
    regions: int
    width: int
    place: Any  # It tells the reader where the image is, in a form that JSON keeps.


@dataclasses.dataclass(frozen=True)
class IndexedFile(FeatureFile):
    places: list[Any]

    @classmethod
    def entries(cls, path: Path) -> Iterator[Entry]:
        raise NotImplementedError

    @classmethod
    def open(cls, path: Path, data_dir: Path) -> Self:
        """Reads the file through once, and remembers where its images are."""

        def image_index(path: Path) -> list[Entry]:
            index: list[Entry] = []
            for entry in progress(cls.entries(path), f"reading {path.name}", unit="image"):
                index.append(entry)
                if entry.width != index[0].width:
                    raise UserError(
                        f"{path}: the features of image {entry.name} are {entry.width} wide, "
                        f"but those of image {index[0].name} are {index[0].width} wide."
                    )
            return index

        if not (index := remembered(image_index, path, data_dir, cls.stored_in(path))):
            raise UserError(f"{path} holds no image.")
        names, counts, widths, places = map(list, zip(*index, strict=True))
        with error_context(path):
            return cls(path, ids_of(names), np.array(counts), widths[0], places, names=names)

    def located(self, rows: slice) -> Iterator[tuple[int, Any]]:
        """Yields the id and the place of each of those images."""
        return zip(self.image_ids[rows].tolist(), self.places[rows], strict=True)
