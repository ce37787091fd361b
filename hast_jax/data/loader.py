"""Batches for this host's devices, made ahead of the step that needs them."""

import copy
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from hast_jax.core import hosts
from hast_jax.data.batch import Batch, BatchLayout
from hast_jax.data.batching import Indices, make_batch
from hast_jax.data.prefetching import prefetched
from hast_jax.data.size_classes import SizeClasses, padded_rounds
from hast_jax.data.split import Split
from hast_jax.data.trunk_lengths import chat_lengths, padded_lengths

Batches = Iterator[tuple[np.ndarray, Batch]]  # with the dialogs of all hosts, in their order

SAMPLED_BATCHES = 16
OUTLIER_FACTOR = 4


class _Loaded(NamedTuple):
    indices: np.ndarray
    size_class: int
    batch: Batch


class Loader:
    """A batch depends on its dialogs alone, so a resumed run sees what an unbroken one would.

    Each host makes `parts` parts of it, stacked on a leading axis, and reads only their dialogs.
    Outside training, a dialog that is far longer than the others gets a part to itself.
    """

    def __init__(
        self, split: Split, batch_size: int, parts: int, layout: BatchLayout, training: bool = False
    ) -> None:
        self._split, self._layout, self._training = split, layout, training
        self._batch_size = min(batch_size, len(split))
        self._all_parts = parts * hosts.count()
        self._share = -(-self._batch_size // self._all_parts)
        self._own_parts = range(hosts.index() * parts, (hosts.index() + 1) * parts)
        self._lengths = self._lengths_of(split)
        longest_batch = np.sort(self._lengths)[-self._batch_size :]
        self._usual_length = math.inf if training else OUTLIER_FACTOR * np.median(longest_batch)
        if layout.answers:
            layout.packer.expect_answers(split.answers)
        self._classes: dict[tuple[int, int], SizeClasses[list[Any]]] = {}

    @property
    def steps_per_epoch(self) -> int:
        return len(self._starts())

    def _starts(self) -> list[int]:
        """Returns where each batch starts among the dialogs, when the longest come first."""
        outliers = np.count_nonzero(self._lengths > self._usual_length)
        usual = range(outliers, len(self._split), self._batch_size)
        return [*range(0, outliers, self._all_parts), *usual]

    def share_of(self, indices: np.ndarray) -> int:
        """Returns how many dialogs each part of that batch has room for."""
        outliers = self._lengths[indices].min() > self._usual_length
        return 1 if outliers and len(indices) <= self._all_parts else self._share

    def for_variants(self, split: Split) -> Loader:
        """Returns a loader of edited dialogs. It keeps to this one's shapes where they suffice."""
        loader, own, known = copy.copy(self), self._lengths_of(split), np.unique(self._lengths)
        fitting = known[np.searchsorted(known, own).clip(max=len(known) - 1)]
        loader._split, loader._lengths = split, np.maximum(fitting, own)
        return loader

    def _lengths_of(self, split: Split) -> np.ndarray:
        """The greatest of its dialogs' lengths, in rounds or tokens, gives a batch's shapes."""
        if trunk := self._layout.trunk:
            return padded_lengths(split, trunk, self._layout.withhold)
        if self._layout.chat_format:
            return chat_lengths(split)
        return padded_rounds(split.lengths, self._batch_size)

    def batch(self, indices: Indices) -> Batch:
        """Returns this host's share of the dialogs `indices`, which fill the parts in order."""
        return next(self._agreed(iter([self._load(np.asarray(indices))])))[1]

    def in_order(self) -> Batches:
        """Yields every dialog once."""
        return self._prefetched(range(self.steps_per_epoch), lambda _: np.arange(len(self._split)))

    def shuffled(self, seed: Sequence[int], steps: range) -> Batches:
        """Yields those `steps` of an endless run of epochs, each shuffled anew."""
        return self._prefetched(
            steps, lambda epoch: np.random.default_rng([*seed, epoch]).permutation(len(self._split))
        )

    def _prefetched(self, steps: range, order_in: Callable[[int], np.ndarray]) -> Batches:
        epochs: dict[int, list[np.ndarray]] = {}
        steps_per_epoch = self.steps_per_epoch

        def batches_in(epoch: int) -> list[np.ndarray]:
            """Dialogs of like length go together, and each batch where its dialogs stood."""
            order = order_in(epoch)
            places = np.argsort(-self._lengths[order], kind="stable")
            cuts = np.split(places, self._starts()[1:])
            return [order[cut] for cut in sorted(cuts, key=np.mean)]

        def load(step: int) -> _Loaded:
            epoch, place = divmod(step, steps_per_epoch)
            if not (batches := epochs.get(epoch)):
                batches = epochs[epoch] = batches_in(epoch)
                epochs.pop(epoch - 2, None)
            return self._load(batches[place])

        ahead = 2 * hosts.STEPS_PER_AGREEMENT if hosts.count() > 1 else 4
        return self._agreed(prefetched(load, steps, ahead))

    def _load(self, indices: np.ndarray, least_class: int = 0) -> _Loaded:
        length, share = shape = int(self._lengths[indices].max()), self.share_of(indices)
        parts = [
            self._part(indices[part * share :], self._layout, length, share)
            for part in self._own_parts
        ]
        if shape not in self._classes:
            self._classes[shape] = self._sample_classes(length, share)
        classes = self._classes[shape]
        size_class = max(least_class, classes.number([part.sizes() for part in parts]))
        sizes = classes.sizes(size_class)
        return _Loaded(indices, size_class, stack([part.padded(sizes) for part in parts]))

    def _part(self, indices: np.ndarray, layout: BatchLayout, length: int, share: int) -> Batch:
        rounds = length
        if layout.trunk or layout.chat_format:
            rounds = int(self._split.lengths[self._lengths <= length].max())
        if layout.trunk:
            layout = dataclasses.replace(layout, trunk=layout.trunk._replace(step=length))
        return make_batch(self._split, indices[:share], share, layout, rounds)

    def _agreed(self, loaded: Iterator[_Loaded]) -> Batches:
        """Every host takes the largest class that any needs. With unequal shapes they hang."""
        at_once = hosts.STEPS_PER_AGREEMENT if hosts.count() > 1 else 1
        for block in itertools.batched(loaded, at_once, strict=False):
            classes = hosts.highest([step.size_class for step in block])
            for (indices, own, batch), agreed in zip(block, classes, strict=True):
                yield indices, batch if agreed == own else self._load(indices, agreed).batch

    def _sample_classes(self, length: int, share: int) -> SizeClasses[list[Any]]:
        """Measures the text of batches like those to come. Every host takes the same ones."""
        order = np.arange(len(self._split))
        if self._training:
            order = np.random.default_rng(0).permutation(order)
        alike, shorter = (
            order[own[order]] for own in (self._lengths == length, self._lengths < length)
        )
        starts = np.unique(np.linspace(0, max(len(alike) - share, 0), SAMPLED_BATCHES, dtype=int))
        pool = np.concatenate([alike, shorter[:share]])
        layout = dataclasses.replace(self._layout, withhold=self._layout.withhold or "image")
        return SizeClasses([self._part(pool[at:], layout, length, share).sizes() for at in starts])


def stack[Tree](trees: Sequence[Tree]) -> Tree:
    if len(trees) == 1:  # Saves a copy of the features.
        return jax.tree.map(lambda leaf: np.asarray(leaf)[None], trees[0])
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
