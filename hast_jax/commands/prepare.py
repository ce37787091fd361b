"""`prepare`: check the source files and convert them, without training."""

import argparse
from typing import Any

from hast_jax.commands.config_flags import load_settings
from hast_jax.data.preparation import PreparedSplit, prepare_for_training
from hast_jax.evaluation.metrics import generated_label


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    settings = load_settings(arguments.config, arguments.overrides)
    return {name: _summary(split) for name, split in prepare_for_training(settings.data).items()}


def _summary(split: PreparedSplit) -> dict[str, Any]:
    metadata = split.dialogs.metadata
    summary = {"dialogs": len(metadata["image_ids"]), "dialogs_dir": split.dialogs.data_dir}
    if images := split.images:
        summary |= {"regions": images.regions, "width": images.width, "images_dir": images.data_dir}
    return summary | generated_label(metadata["generated"])
