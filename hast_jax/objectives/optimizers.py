"""A phase's optimiser, with its clipping and the rates of its groups of weights."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import optax

from hast_jax.core.keys import at_least, wired
from hast_jax.errors import UserError
from hast_jax.models.network import Params


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer:
    """A subclass is a dataclass, and its fields are config keys of the phase that names it."""

    def __call__(self, learning_rate: jax.Array) -> optax.GradientTransformation:
        """Takes the step's rate as a traced number, so that no schedule is compiled in."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdamW(Optimizer):
    """Without weight decay this is Adam. Vectors, such as biases, never decay."""

    weight_decay: float = at_least(0, default=0.0)
    adam_beta2: float = wired(0.999)

    def __call__(self, learning_rate: jax.Array) -> optax.GradientTransformation:
        def is_matrix(path: jax.tree_util.KeyPath, weights: jax.Array) -> bool:
            # The pretrained transformer stacks the vectors of all its layers.
            return weights.ndim > 1 + ("['transformer']['layers']" in jax.tree_util.keystr(path))

        matrices = functools.partial(jax.tree.map_with_path, is_matrix)
        decay = self.weight_decay
        return optax.adamw(learning_rate, b2=self.adam_beta2, weight_decay=decay, mask=matrices)


@dataclasses.dataclass(frozen=True)
class GroupedOptimizer(Optimizer):
    """Gives each group of weights a multiple of the rate. A factor of 0 freezes the group.

    A group is the start of a dotted name, such as `encoder.regions`. The longest match counts.
    """

    inner: Optimizer
    factors: Mapping[str, float] = dataclasses.field(default_factory=dict)
    clip_norm: float = 0.0

    def __call__(self, learning_rate: jax.Array) -> optax.GradientTransformation:
        by_factor: Any = {
            str(factor): self.inner(factor * learning_rate) if factor else optax.set_to_zero()
            for factor in (1.0, *self.factors.values())
        }
        clip = optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity()
        return optax.chain(
            # Frozen weights must not count in the norm.
            optax.masked(clip, lambda tree: jax.tree.map(bool, self._factors_of(tree))),
            optax.partition(by_factor, lambda tree: jax.tree.map(str, self._factors_of(tree))),
        )

    def _factors_of(self, params: Params) -> Any:
        known, groups = {"": 1.0, **self.factors}, set()

        def factor(path: jax.tree_util.KeyPath, _: object) -> float:
            starts = [".".join(str(key.key) for key in path[:n]) for n in range(len(path) + 1)]
            groups.update(starts)
            return [known[start] for start in starts if start in known][-1]

        factors = jax.tree.map_with_path(factor, params)
        for group in self.factors.keys() - groups:
            there = ", ".join(sorted(own for own in groups if own and own.count(".") < 2))
            raise UserError(f"The model has no group of weights {group}. It has {there}.")
        return factors
