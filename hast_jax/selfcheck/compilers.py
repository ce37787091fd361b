"""Compiles many steps side by side, since compiling is most of a check's time."""

import os
from concurrent.futures import Future, ThreadPoolExecutor, wait

import jax


class Compilers(ThreadPoolExecutor):
    """Only compiling goes on in these threads. Hosts must run their steps in the same order."""

    def __init__(self) -> None:
        super().__init__(os.process_cpu_count())
        self._started: list[Future[jax.stages.Compiled]] = []

    def start(self, step: jax.stages.Lowered) -> Future[jax.stages.Compiled]:
        self._started.append(self.submit(step.compile))
        return self._started[-1]

    def wait_for_all(self) -> None:
        wait(self._started)

    def __exit__(self, *_: object) -> None:
        """After a failed check, nobody needs the steps that still wait."""
        self.shutdown(cancel_futures=True)
