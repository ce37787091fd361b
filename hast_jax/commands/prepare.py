"""`prepare`: check the source files and convert them, without training."""

import argparse
import dataclasses
import json
from typing import Any

import numpy as np

from hast_jax.core.console import say
from hast_jax.core.tallies import generated_label
from hast_jax.data import preparation
from hast_jax.data.catalogue import Origins
from hast_jax.data.data_check import check_data
from hast_jax.data.finding import FoundSplit, find_splits
from hast_jax.data.preparation import PreparedSplit
from hast_jax.data.settings import DataSettings
from hast_jax.errors import MissingFileError
from hast_jax.evaluation.overlap import count_shared, shared_images_note
from hast_jax.recipes.assembly import published_tokenizer
from hast_jax.recipes.loading import load_settings


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    settings = load_settings(arguments.config, arguments.overrides)
    data, known = preparation.resolve_settings(settings.data)
    if arguments.split:
        found = find_splits(data, arguments.split, known)
    else:
        found = _splits_at_hand(data, known)
    tokenizer = published_tokenizer(settings, with_weights=False)
    report = check_data(found, data, settings.model.embedding_size, tokenizer)
    for name, figures in report.items():
        say(f"{name}: {', '.join(f'{k} {json.dumps(v)}' for k, v in figures.items())}")
    if arguments.check_only:
        preparation.require_usable(data, found)
        return report
    prepared = preparation.convert(data, found, catalogued=True)
    images = {
        name: own.image_fingerprints(np.flatnonzero(own.kept)) for name, own in prepared.items()
    }
    for name, split in prepared.items():
        report[name] |= _summary(split)
        if name != "train" and "train" in prepared:
            report[name]["shared_images"] = shared = count_shared(images[name], images["train"])
            if shared:
                say(shared_images_note(shared, name, data.has_features))
    return report


def _splits_at_hand(settings: DataSettings, known: Origins) -> dict[str, FoundSplit]:
    """Finds the splits that training needs, and test where its files are there too."""
    found = find_splits(settings, preparation.training_names(settings), known)
    try:
        version = found["val"].origin.version
        test = find_splits(dataclasses.replace(settings, version=version), ["test"], known)
    except MissingFileError as error:
        say(f"Leaving out test. {error}")
        return found
    if len(test["test"].missing_images):
        say("Leaving out test, which lacks features. `--split test` names its missing images.")
        return found
    return found | test


def _summary(split: PreparedSplit) -> dict[str, Any]:
    summary = {"dialogs": int(split.kept.sum()), "left_out": split.left_out}
    summary |= {"dialogs_dir": split.dialogs.data_dir}
    if images := split.images:
        summary |= {"regions": images.regions, "width": images.width, "images_dir": images.data_dir}
    return summary | generated_label(split.dialogs.metadata["generated"])
