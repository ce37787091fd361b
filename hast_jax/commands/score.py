"""`score`: the metrics of a submission file. It needs neither a model nor JAX."""

import argparse
from typing import Any

from hast_jax.core.console import say
from hast_jax.core.files import local_path
from hast_jax.core.tallies import generated_label
from hast_jax.tasks.visdial.metrics import dialog_metrics
from hast_jax.tasks.visdial.submissions import coverage, read_submission
from hast_jax.tasks.visdial.subsets import read_subsets
from hast_jax.tfds_builders.visdial_files import read_dialogs


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    dense = local_path(arguments.dense) if arguments.dense else None
    source = read_dialogs(path := local_path(arguments.dialogs), dense)
    ranks, passed_over = read_submission(local_path(arguments.ranks), source, path)
    if not source.labelled:
        say("The submission is valid. The dialogs have no true answers to score it by.")
    dialogs, keys = [source.dialogs[own] for own in ranks], [source.keys[own] for own in ranks]
    metrics = dialog_metrics(dialogs, rows := list(ranks.values()))
    if subsets := read_subsets(arguments.subset, dialogs, keys):
        metrics["subsets"] = {
            name: dialog_metrics(list(own.values()), [rows[place] for place in own])
            for name, own in subsets.items()
        }
    return metrics | coverage(source, len(ranks), passed_over) | generated_label(source.generated)
