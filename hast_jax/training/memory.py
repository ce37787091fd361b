"""Splits each batch into as many parts as its step needs to fit in memory."""

import math
from collections.abc import Callable, Hashable
from pathlib import Path

import jax
import numpy as np
import psutil

from hast_jax.core import hosts
from hast_jax.core.console import say
from hast_jax.data.batch import Batch
from hast_jax.data.loader import Batches
from hast_jax.errors import is_out_of_memory

# The rest is for validation and the batches ahead. A CPU's kernels also take memory of their own.
_USABLE_SHARE, _USABLE_SHARE_ON_CPU = 0.9, 0.6
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def fitted_batches(
    batches_after: Callable[[int, int], Batches],
    lower: Callable[[Batch], jax.stages.Lowered],
    done: int,
    parts: int,
    batch_size: int,
) -> Batches:
    """Yields the batches after step `done`, in at least that many parts for each device.

    Args:
        batches_after: from a step and a number of parts to the batches after that step.
        lower: from a batch to the step that would run on it.
        batch_size: the dialogs of a whole batch, over all devices.
    """
    room, shapes_that_fit = usable_bytes(), set[Hashable]()
    on_device = math.ceil(batch_size / jax.device_count())
    while True:
        for dialogs, batch in batches_after(done, parts):
            shape = jax.tree.structure(batch), *map(np.shape, jax.tree.leaves(batch))
            if shape not in shapes_that_fit:
                needed = needed_bytes(lower(batch).compile)
                wanted = _parts_that_fit(needed, room, batch.ids.shape[1], on_device)
                if (agreed := hosts.highest([wanted])[0]) > parts:
                    parts = agreed
                    say(_splitting_note(needed, room, parts))
                    break
                shapes_that_fit.add(shape)
            yield dialogs, batch
            done += 1
        else:
            return


def usable_bytes() -> float:
    """Returns the memory that a step may take on each device."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return _USABLE_SHARE * limit
    free = psutil.virtual_memory().available
    if _CONTAINER_LIMIT.exists() and (text := _CONTAINER_LIMIT.read_text().strip()).isdecimal():
        free = min(free, int(text) - psutil.Process().memory_info().rss)
    return max(_USABLE_SHARE_ON_CPU * free / jax.local_device_count(), 1)


def needed_bytes(compile_step: Callable[[], jax.stages.Compiled]) -> int | None:
    """Returns None if the compiler finds no room, as a TPU's does for a step that is too large."""
    try:
        sizes = compile_step().memory_analysis()
    except RuntimeError as error:
        if is_out_of_memory(error):
            return None
        raise
    return sizes.temp_size_in_bytes + sizes.argument_size_in_bytes if sizes else 0


def _parts_that_fit(needed: int | None, room: float, in_part: int, on_device: int) -> int:
    """Takes the dialogs in a part and on a device. A part of one dialog is tried as it is."""
    factor = 2 if needed is None else max(math.ceil(needed / room), 1)
    return math.ceil(on_device / max(in_part // factor, 1))


def _splitting_note(needed: int | None, room: float, parts: int) -> str:
    size = "too much memory" if needed is None else f"{needed / 1e9:.3g} GB"
    return (
        f"A step would take {size} on a device with {room / 1e9:.3g} GB to spare, so each batch "
        f"now goes in {parts} parts. The gradient is still that of the whole batch."
    )
