"""`score`: the metrics of a submission file. It needs neither a model nor JAX."""

import argparse
from typing import Any

from hast_jax.core.console import say
from hast_jax.core.files import local_path
from hast_jax.core.tallies import generated_label
from hast_jax.tasks.visdial.metrics import dialog_metrics
from hast_jax.tasks.visdial.submissions import read_submission
from hast_jax.tfds_builders.visdial_files import read_dialogs


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    dense = local_path(arguments.dense) if arguments.dense else None
    source = read_dialogs(local_path(arguments.dialogs), dense)
    ranks = read_submission(local_path(arguments.ranks), source)
    if not source.labelled:
        say("The submission is valid. The dialogs have no true answers to score it by.")
    return dialog_metrics(source.dialogs, ranks) | generated_label(source.generated)
