"""Means and speed between two log lines."""

import collections
import math
import time
from collections.abc import Iterator

import jax

from hast_jax.training.steps import Means


class Meter:
    """Fetches each step's values one step late, so that the device never waits for the host."""

    def __init__(self) -> None:
        self._pending: Means = {}
        self._restart()

    def waiting_for[Item](self, batches: Iterator[Item]) -> Iterator[Item]:
        asked = time.perf_counter()
        for batch in batches:
            self._waited += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def add(self, means: Means, dialogs: int) -> None:
        self.settle()
        self._pending = means
        self._steps += 1
        self._dialogs += dialogs

    def settle(self) -> None:
        """Waits for the last step, and raises FloatingPointError if it went wrong."""
        values, self._pending = jax.device_get(self._pending), {}
        for name, value in values.items():
            if not math.isfinite(value):
                raise FloatingPointError(f"the loss is {values['loss']}")
            self._sums[name] += float(value)

    def read(self) -> dict[str, float]:
        """Returns the figures since the last reading."""
        self.settle()
        figures = {name: total / self._steps for name, total in self._sums.items()}
        seconds = time.perf_counter() - self._start
        figures["dialogs_per_second"] = self._dialogs / seconds
        figures["input_wait"] = self._waited / seconds
        self._restart()
        return figures

    def restart_clock(self) -> None:
        self._start = time.perf_counter()

    def _restart(self) -> None:
        self._sums: dict[str, float] = collections.defaultdict(float)
        self._steps = self._dialogs = 0
        self._waited = 0.0
        self.restart_clock()
