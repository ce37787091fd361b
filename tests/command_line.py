"""Runs `hast_jax.main` in this process, or in another."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

from hast_jax.main import main
from tests.samples import TINY

# These overrides learn the train split by heart. Its random ranks have an MRR of about 0.3.
FITTING = (
    *("batch_size=11", "model.hidden_size=24", "model.dropout=0", "supervised.epochs=50"),
    *("supervised.learning_rate=0.02", "supervised.decay_every=99"),
)


class CommandLine:
    def __init__(self, capture):
        self._capture = capture

    def result(self, *arguments):
        return json.loads(self.output(*arguments))

    def output(self, *arguments):
        status, output, messages = self._run(arguments)
        assert status == 0, messages
        return output

    def error(self, *arguments):
        status, output, messages = self._run(arguments)
        # A list of problems goes on in indented lines.
        message = re.split(r"\n(?! )", messages.strip())[-1]
        assert (status, output) == (1, "")
        assert message.startswith("error: ")
        return message

    def interrupted(self, *arguments):
        assert self._run(arguments)[:2] == (130, "")

    def _run(self, arguments):
        self._capture.readouterr()
        status = main([str(argument) for argument in arguments])
        output, self.messages = self._capture.readouterr()
        return status, output, self.messages


def start(*arguments, module="hast_jax.main", **environment):
    return subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        env=os.environ | {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"} | environment,
        cwd=Path(__file__).parents[1],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def result_of(process):
    output, messages = process.communicate(timeout=900)
    assert process.returncode == 0, messages
    return json.loads(output)


def training(workdir, source_dir, *overrides, config="hacan_hast"):
    """Arguments for two epochs of three steps in each phase, with dropout."""
    recipe = [
        "batch_size=4",
        "log_every=1",
        "model.blocks=1",
        "model.lstm_layers=1",
        "supervised.epochs=2",
        "supervised.decay_every=1",
        "hast.epochs=2",
        "hast.top_k=2",
        f"data.source_dir={source_dir}",
    ]
    flags = [f"--config.{override}" for override in (*recipe, *overrides)]
    return ["--config", config, "--workdir", workdir, *TINY, *flags]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
