"""`export`: write a run's model as a small folder to give away."""

import argparse
from typing import Any

import hast_jax


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    return hast_jax.export(
        arguments.workdir, arguments.output, arguments.phase, arguments.checkpoint
    )
