"""Runs the command line as a user does, and reads what it took."""

import itertools
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from etils import epath

from hast_jax.runs.metrics_log import read_log


def timed(*arguments: object, until: str = "") -> dict[str, float]:
    """A command to its end, or `until` it says that. Its peak is at least this process's."""
    command = [sys.executable, "-m", "hast_jax.main", *map(str, arguments)]
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        assert process.stderr
        said = list(
            itertools.takewhile(lambda line: not until or until not in line, process.stderr)
        )
        if until:
            os.kill(process.pid, 9)
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, -9 * bool(until)):
        raise RuntimeError("".join(said))
    return {
        "seconds": round(time.perf_counter() - start, 2),
        "peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 2),
    }


def logged_rates(run: Path) -> dict[str, float]:
    """Each phase's median dialogs a second, without its first line, which holds the compiling."""
    by_phase = itertools.groupby(read_log(epath.Path(run)), lambda line: line["phase"])
    return {
        phase: statistics.median(line["dialogs_per_second"] for line in list(lines)[1:])
        for phase, lines in by_phase
    }


def data_flags(**values: object) -> list[str]:
    return [f"--config.data.{key}={value}" for key, value in values.items()]
