"""A few padded shapes for all batches, since each new shape costs a compilation."""

import math
from collections.abc import Sequence
from typing import Generic, TypeVar

import jax
import numpy as np

Sizes = TypeVar("Sizes")  # any pytree of ints

GROWTH = 1.25
# Puts about one batch in several thousand outside the first class.
SPARE_DEVIATIONS = 5


class SizeClasses(Generic[Sizes]):
    """Class c is a profile of sizes times GROWTH ** c."""

    def __init__(self, sample: Sequence[Sizes]) -> None:
        def roomy(*sizes: int) -> int:
            return 1 + max(*sizes, math.ceil(np.mean(sizes) + SPARE_DEVIATIONS * np.std(sizes)))

        self._profile: Sizes = jax.tree.map(roomy, *sample)

    def fitting(self, needs: Sequence[Sizes]) -> Sizes:
        """The smallest class that holds every one of `needs`."""
        need = np.array(jax.tree.leaves(largest(needs)))
        sizes = self._profile
        while np.any(need > jax.tree.leaves(sizes)):
            sizes = jax.tree.map(lambda size: math.ceil(size * GROWTH), sizes)
        return sizes


def largest(sizes: Sequence[Sizes]) -> Sizes:
    return jax.tree.map(lambda *values: max(values), *sizes)
