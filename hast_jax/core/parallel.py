"""Data parallelism: the only use of pmap."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

AXIS = "devices"


def device_count() -> int:
    """Returns the number of devices on this host."""
    return jax.local_device_count()


class MappedUpdate:
    """Maps `update(state, shared, batch)`, whose results must be equal on all devices.

    The leading axis of `batch` is dealt out to the devices, so that each gets a shorter one.
    The memory of `state` is reused for the result.
    """

    def __init__(self, update: Callable[..., Any]) -> None:
        self.on_one_device = update
        self._mapped = jax.pmap(
            update, AXIS, in_axes=(None, None, 0), out_axes=None, donate_argnums=0
        )

    def __call__(self, state: Any, shared: Any, batch: Any) -> Any:
        return self._mapped(state, shared, dealt_out(batch))

    def lower(self, state: Any, shared: Any, batch: Any) -> jax.stages.Lowered:
        """Once the result is compiled, a call with the same arguments compiles nothing."""
        return self._mapped.lower(state, shared, dealt_out(batch))


def dealt_out[Tree](batch: Tree) -> Tree:
    return jax.tree.map(lambda leaf: leaf.reshape(device_count(), -1, *leaf.shape[1:]), batch)


def map_batches(function: Callable[..., Any]) -> Any:
    """Maps `function(shared, batch)`. The batch and the result have a device axis."""
    return jax.pmap(function, AXIS, in_axes=(None, 0))


_copy_to_all = jax.pmap(lambda tree, _: tree, AXIS, in_axes=(None, 0), out_axes=None)


def replicate[Tree](tree: Tree) -> Tree:
    """Copies to every device, laid out as the mapped functions expect, so that none recompiles."""
    return _copy_to_all(jax.device_get(tree), np.zeros(device_count()))


def total[Tree](tree: Tree) -> Tree:
    """Returns the sum over devices, inside a mapped function."""
    return jax.lax.psum(tree, AXIS)


def own_key(key: jax.Array) -> jax.Array:
    """Returns a different key on each device, inside a mapped function."""
    return jax.random.fold_in(key, jax.lax.axis_index(AXIS))
