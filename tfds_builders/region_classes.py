"""The class of each region of a split's images, where their feature files name them."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hast_jax.core.padding import NONE
from hast_jax.tfds_builders.feature_files import FeatureFile


class RegionClasses(NamedTuple):
    names: list[str]  # sorted
    table: np.ndarray  # [images, regions] places among the names, or NONE

    @classmethod
    def blank(cls, files: Sequence[FeatureFile], images: int) -> RegionClasses:
        names = sorted({name for file in files for name in file.class_names})
        regions = max((file.region_counts.max() for file in files if file.class_names), default=0)
        return cls(names, np.full((images, regions), NONE, np.int32))

    def enter(self, row: int, classes: Sequence[str]) -> None:
        self.table[row, : len(classes)] = [bisect.bisect_left(self.names, own) for own in classes]

    def of(self, row: int) -> list[str]:
        return [self.names[own] for own in self.table[row].tolist() if own != NONE]
