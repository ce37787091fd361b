"""Worker processes, which make the batches for an accelerator."""

import os
import signal
import time

import chex
import jax
import psutil
import pytest

from hast_jax.data import prefetching
from hast_jax.data.loader import Loader
from tests.command_line import start


def test_workers_give_the_batches_of_threads_and_outlast_stop_signals(sample, monkeypatch):
    layout = sample.model(step_shape="wide").layout(training=True, rollouts=True)

    def batches():
        return Loader(sample.split, 4, 1, layout, training=True).shuffled([0], range(2, 40))

    def workers():
        return [
            own for own in psutil.Process().children() if "spawn_main" in "".join(own.cmdline())
        ]

    from_threads = list(batches())
    monkeypatch.setattr(prefetching, "worker_count", lambda *_: 2)
    running = batches()
    from_workers = [next(running) for _ in range(3)]
    assert len(workers()) == 2
    for worker in workers():
        for number in prefetching.STOP_SIGNALS:
            worker.send_signal(number)
    chex.assert_trees_all_equal([*from_workers, *running], from_threads)
    assert not [worker for worker in workers() if worker.status() != psutil.STATUS_ZOMBIE]


def test_workers_end_when_their_run_is_killed():
    run = start(module="tests.data.test_prefetching")
    worker = psutil.Process(int(run.stdout.readline()))
    run.send_signal(signal.SIGKILL)
    run.communicate(timeout=120)  # The pipes stay open for as long as the worker lives.
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("backend", "steps", "cores", "shared_mb", "expected"),
    [
        ("gpu", 1000, 16, 10_000, 8),
        ("gpu", 1000, 6, 10_000, 4),
        ("tpu", 1000, 96, 500, 3),
        ("gpu", 1000, 16, 64, 0),
        ("gpu", 1000, 2, 10_000, 0),
        ("gpu", 10, 16, 10_000, 0),
        ("cpu", 1000, 16, 10_000, 0),
    ],
)
def test_workers_fit_the_machine(monkeypatch, backend, steps, cores, shared_mb, expected):
    usage = psutil.disk_usage("/")._replace(free=shared_mb * 10**6)
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(os, "process_cpu_count", lambda: cores)
    monkeypatch.setattr(prefetching, "_SHARED_MEMORY", "/")
    monkeypatch.setattr("shutil.disk_usage", lambda _: usage)
    assert prefetching.worker_count(steps, batch_bytes=10**7) == expected


if __name__ == "__main__":
    prefetching.worker_count = lambda *_: 1
    makers = prefetching.prefetched(lambda _: os.getpid(), range(100), 2)
    next(makers)
    print(next(makers), flush=True)
    time.sleep(600)
