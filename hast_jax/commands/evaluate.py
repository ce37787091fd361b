"""`evaluate`: score a run, an ensemble or a published model, and write the submission."""

import argparse
from typing import Any

import hast_jax
from hast_jax.api.request import Request
from hast_jax.core.keys import keys_of


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    names = *keys_of(Request), "combine", "eval_batch_size", "model", "images", "limit", "subset"
    return hast_jax.evaluate(arguments.workdir, **{name: vars(arguments)[name] for name in names})
