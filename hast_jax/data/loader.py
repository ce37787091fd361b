"""Batches for all devices, made ahead of the step that needs them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import grain
import jax
import numpy as np

from hast_jax.data.batch import Batch, BatchLayout
from hast_jax.data.batching import Indices, make_batch
from hast_jax.data.size_classes import SizeClasses
from hast_jax.data.split import Split

Tree = TypeVar("Tree")

SAMPLED_BATCHES = 16


class Loader:
    """A batch depends on its dialogs alone, so a resumed run sees what an unbroken one would."""

    def __init__(self, split: Split, batch_size: int, devices: int, layout: BatchLayout) -> None:
        self._dialogs = len(split)
        self._batch_size = min(batch_size, len(split))
        self._devices = devices
        self._share = -(-self._batch_size // devices)
        self._make = functools.partial(make_batch, split, size=self._share, layout=layout)
        # Sample batches as they will come: shuffled in training, in file order otherwise.
        order = np.arange(len(split))
        if layout.answers or layout.true_replies:
            order = np.random.default_rng(0).permutation(order)
        starts = np.unique(np.linspace(0, len(split) - self._share, SAMPLED_BATCHES, dtype=int))
        sample = [self._make(order[start : start + self._share]).sizes() for start in starts]
        self._classes = SizeClasses(sample)

    @property
    def steps_per_epoch(self) -> int:
        return -(-self._dialogs // self._batch_size)

    def batch(self, indices: Indices) -> Batch:
        """The dialogs `indices` in order over a leading device axis, then empty ones."""
        share = self._share
        parts = [self._make(indices[d * share : (d + 1) * share]) for d in range(self._devices)]
        sizes = self._classes.fitting([part.sizes() for part in parts])
        return stack([part.padded(sizes) for part in parts])

    def in_order(self) -> Iterator[tuple[int, Batch]]:
        """One pass: the number of real dialogs, and the batch."""
        return self._prefetched(range(self.steps_per_epoch), lambda _: np.arange(self._dialogs))

    def shuffled(self, seed: Sequence[int], steps: range) -> Iterator[tuple[int, Batch]]:
        """The same for `steps` of an endless run of epochs, each shuffled anew."""

        @functools.lru_cache(maxsize=2)
        def order(epoch: int) -> np.ndarray:
            return np.random.default_rng([*seed, epoch]).permutation(self._dialogs)

        return self._prefetched(steps, order)

    def _prefetched(
        self, steps: range, order: Callable[[int], np.ndarray]
    ) -> Iterator[tuple[int, Batch]]:
        def load(step: int) -> tuple[int, Batch]:
            epoch, place = divmod(step, self.steps_per_epoch)
            indices = order(epoch)[place * self._batch_size : (place + 1) * self._batch_size]
            return len(indices), self.batch(indices)

        options = grain.ReadOptions(num_threads=2, prefetch_buffer_size=4)
        batches = grain.MapDataset.range(steps.start, steps.stop).map(load)
        return iter(batches.to_iter_dataset(options))


def stack(trees: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
