"""Tells which axis of an image's array is the features' width."""

import math
from typing import NamedTuple

import numpy as np

from hast_jax.errors import UserError

# Detectors keep at most this many regions, and the coarsest usual grid has 6 x 6 cells.
_MOST_BOXES, _FEWEST_CELLS = 100, 36


class Axes(NamedTuple):
    regions: int
    width: int
    width_first: bool  # PyTorch puts the width before the regions or the grid.

    @classmethod
    def of(cls, shape: tuple[int, ...], stated: bool | None, cure: str) -> Axes:
        """Takes one image's shape, and whether its file has `stated` that the width comes first."""
        grid = len(shape) == 3 and (shape[0] == shape[1]) != (shape[1] == shape[2])
        if not (grid or len(shape) in (1, 2)) or 0 in shape:
            raise UserError(f"an image's features must be regions x width or a grid, not {shape}.")
        if len(shape) == 2:
            first = _unstated(*shape, cure) if stated is None else stated
        else:
            first = grid and shape[1] == shape[2]
        width = shape[0 if first else -1]
        return cls(math.prod(shape) // width, width, first)

    def rows(self, features: np.ndarray) -> np.ndarray:
        """Returns one image's features as [regions, width]."""
        if self.width_first:
            return features.reshape(self.width, -1).T
        return features.reshape(-1, self.width)


def _unstated(first: int, last: int, cure: str) -> bool:
    could_be_cells = last >= _FEWEST_CELLS and math.isqrt(last) ** 2 == last
    if first > last and (first > _MOST_BOXES or could_be_cells):
        raise UserError(
            f"an image's features are {first} x {last}, which may be {last} regions of width "
            f"{first}, or {first} regions of width {last}. {cure}"
        )
    return False
