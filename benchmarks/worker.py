"""A process that times one unit of work whenever it is asked. Standard library only."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any


def serve(work: Callable[[], float], notes: Callable[[], dict[str, Any]] = dict) -> None:
    """Runs `work`, which returns the dialogs it did, once for each line of standard input."""
    for _ in sys.stdin:
        start = time.perf_counter()
        dialogs = work()
        seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # KiB on Linux
        reading = {"seconds": seconds, "dialogs": dialogs, "peak_gb": peak, **notes()}
        print(json.dumps(reading), flush=True)


def for_a_second(step: Callable[[], int], wait: Callable[[], object]) -> Callable[[], int]:
    """Makes a unit of work of many short steps. `wait` returns when the device has done them."""

    def work() -> int:
        dialogs, start = 0, time.perf_counter()
        while time.perf_counter() - start < 1:
            dialogs += step()
        wait()
        return dialogs

    return work


class Worker:
    """The other end of `serve`."""

    def __init__(self, command: Sequence[object]) -> None:
        self._command = [str(part) for part in command]
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=Path(__file__).parents[1],
        )

    def measure(self) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        print(file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        if not line:
            raise RuntimeError(f"{' '.join(self._command)} ended with {self._process.wait()}.")
        return json.loads(line)

    def close(self) -> None:
        self._process.communicate()
