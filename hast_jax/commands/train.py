"""`train`: prepare the data, run or resume every phase, and evaluate."""

import argparse
from typing import Any

import hast_jax


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    return hast_jax.train(arguments.config, arguments.workdir, arguments.overrides)
