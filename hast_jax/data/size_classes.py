"""A few padded shapes for all batches, since each new shape costs a compilation."""

import itertools
import math
from collections.abc import Sequence

import jax
import numpy as np

GROWTH = 1.25
# Puts about one batch in several thousand outside the first class.
SPARE_DEVIATIONS = 5
FEW_BATCHES = 16


class SizeClasses[Sizes]:
    """Class c is a profile of sizes times GROWTH ** c. The sizes are any pytree of ints."""

    def __init__(self, sample: Sequence[Sizes]) -> None:
        def roomy(*sizes: int) -> int:
            return 1 + max(*sizes, math.ceil(np.mean(sizes) + SPARE_DEVIATIONS * np.std(sizes)))

        self._profile: Sizes = jax.tree.map(roomy, *sample)

    def number(self, needs: Sequence[Sizes]) -> int:
        """Returns the number of the smallest class that holds every one of `needs`."""
        need = np.array(jax.tree.leaves(largest(needs)))
        return next(c for c in itertools.count() if np.all(need <= jax.tree.leaves(self.sizes(c))))

    def sizes(self, number: int) -> Sizes:
        sizes = self._profile
        for _ in range(number):
            sizes = jax.tree.map(lambda size: math.ceil(size * GROWTH), sizes)
        return sizes


def padded_rounds(rounds: np.ndarray, batch_size: int) -> np.ndarray:
    """Rounds each dialog's length up to 4, 6, 8, 12, 16, 24 and so on, or to the longest."""
    power = 2 ** np.ceil(np.log2(np.maximum(rounds, 4))).astype(int)
    padded = np.where((power > 4) & (4 * rounds <= 3 * power), power * 3 // 4, power)
    return without_rare(np.minimum(padded, rounds.max()), FEW_BATCHES * batch_size)


def without_rare(lengths: np.ndarray, fewest: int) -> np.ndarray:
    """A length with too few dialogs to repay its compilation joins one up to twice as long."""
    padded, longer = lengths.copy(), math.inf
    for length, count in reversed(list(zip(*np.unique_counts(padded), strict=True))):
        if count < fewest and longer <= 2 * length:
            padded[padded == length] = longer
        else:
            longer = length
    return padded


def largest[Sizes](sizes: Sequence[Sizes]) -> Sizes:
    return jax.tree.map(lambda *values: max(values), *sizes)
