"""Runs named jobs side by side, each on CPU cores of its own."""

import os
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures

from hast_jax.core.console import say


def run_jobs(
    waits_for: Mapping[str, str], run: Callable[[str], None], at_once: int
) -> Iterator[str]:
    """Calls `run` on each name in order, but never before the job that it waits for has ended.

    Yields each name once its job is done. A job that waits holds no cores, so later jobs go ahead
    of it. After a failure no job starts.
    """
    cores = sorted(os.sched_getaffinity(0))
    shares = min(at_once, len(cores))
    idle = [cores[share::shares] for share in range(shares)]

    def run_on(own_cores: list[int], name: str) -> tuple[list[int], str]:
        os.sched_setaffinity(0, own_cores)  # This binds the thread and the processes it starts.
        run(name)
        return own_cores, name

    waiting, unfinished = list(waits_for), set(waits_for)
    running: set[futures.Future[tuple[list[int], str]]] = set()
    with futures.ThreadPoolExecutor(shares) as pool:
        while unfinished:
            ready = [name for name in waiting if waits_for[name] not in unfinished]
            for name in ready[: len(idle)]:
                waiting.remove(name)
                running.add(pool.submit(run_on, idle.pop(), name))
            ended, running = futures.wait(running, return_when=futures.FIRST_COMPLETED)
            for job in ended:
                if (error := job.exception()) and running:
                    say(f"{error} Waiting for the jobs that still run.")
                freed, name = job.result()
                idle.append(freed)
                unfinished.remove(name)
                yield name
