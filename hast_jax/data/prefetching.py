"""Makes batches ahead of their steps, in threads or, for an accelerator, in worker processes."""

import contextlib
import math
import multiprocessing
import os
import shutil
import signal
import threading
from collections.abc import Callable, Generator, Iterator
from typing import Any

import grain
import jax

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# A worker takes seconds to start, which fewer steps do not repay.
STEPS_FOR_WORKERS = 200
_MOST_WORKERS = 8
_BATCHES_PER_WORKER = 2
# Grain keeps batches on both sides of its queue, and a later batch can be larger than the first.
_SHARED_BATCHES_PER_WORKER = 16
_SHARED_MEMORY = "/dev/shm"


def prefetched[Item](load: Callable[[int], Item], steps: range, ahead: int) -> Generator[Item]:
    """Yields `load(step)` for each of the steps, in order. `load` must survive pickling."""
    if not steps:
        return
    first, rest = load(steps[0]), grain.MapDataset.range(steps.start + 1, steps.stop).map(load)
    workers = worker_count(len(steps), sum(leaf.nbytes for leaf in _arrays(first)))
    if workers:
        options = grain.MultiprocessingOptions(workers, max(_BATCHES_PER_WORKER, ahead // workers))
        # Small arrays travel faster through the pipe than in shared memory of their own.
        sharing = grain.experimental.DatasetOptions(min_shm_size=2**17)
        in_turn = rest.to_iter_dataset(grain.ReadOptions(0, 0))
        shared = grain.experimental.WithOptionsIterDataset(in_turn, sharing)
        later = iter(shared.mp_prefetch(options, _tie_to_parent))
    else:
        # A second thread only pays where a device waits while the first one reads the disk.
        threads = 1 if jax.default_backend() == "cpu" else 2
        later = iter(rest.to_iter_dataset(grain.ReadOptions(threads, ahead)))
    with contextlib.closing(later):
        # The workers start now, so that they are ready once the first step has compiled.
        with _stop_signals_blocked():
            later.start_prefetch()
        yield first
        yield from later


def worker_count(steps: int, batch_bytes: int) -> int:
    """Returns how many processes should make batches, or 0 for threads."""
    if jax.default_backend() == "cpu" or steps < STEPS_FOR_WORKERS:
        return 0
    # A container may have little shared memory, and a process that outgrows it is killed.
    free = shutil.disk_usage(_SHARED_MEMORY).free if os.path.isdir(_SHARED_MEMORY) else math.inf
    room = free / (_SHARED_BATCHES_PER_WORKER * batch_bytes)
    return int(max(min(_MOST_WORKERS, (os.process_cpu_count() or 1) - 2, room), 0))


def _arrays(item: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(item) if hasattr(leaf, "nbytes")]


@contextlib.contextmanager
def _stop_signals_blocked() -> Iterator[None]:
    """Threads and processes that start inside this block never receive those signals.

    Ctrl-C and Slurm signal every process of a run, but the workers must outlive the last step.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _tie_to_parent(_index: int, _count: int) -> None:
    """Ends this worker when its parent ends, also if that is killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def wait_and_exit() -> None:
        parent.join()
        os._exit(0)

    threading.Thread(target=wait_and_exit, daemon=True).start()
