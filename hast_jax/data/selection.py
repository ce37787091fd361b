"""Which dialogs of a file are used, and how many are left out for what reason."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hast_jax.errors import UserError
from hast_jax.recipes.settings import DataSettings
from hast_jax.tfds_builders.dialog_builder import DialogBuilder


class Selection(NamedTuple):
    kept: np.ndarray  # [dialogs]
    left_out: dict[str, int]


def by_status(dialogs: DialogBuilder, settings: DataSettings) -> Selection:
    metadata = dialogs.metadata
    if not settings.games:
        return Selection(np.ones(len(metadata["image_ids"]), bool), {})
    kept = np.isin(metadata["statuses"], settings.kept_statuses)
    if not kept.any():
        raise UserError(
            f"{dialogs.origin.files[0]} has no game with data.statuses={settings.statuses}."
        )
    left_out = collections.Counter(metadata["statuses"][~kept].tolist())
    for status, count in metadata["unasked"].items():
        left_out["no_question" if status in settings.kept_statuses else status] += count
    return Selection(kept, dict(sorted(left_out.items())))


def with_images(
    dialogs: DialogBuilder, settings: DataSettings, held: np.ndarray, files: Sequence[object]
) -> Selection:
    """`by_status`, given that the feature `files` hold the images `held`."""
    (kept, left_out), image_ids = by_status(dialogs, settings), dialogs.metadata["image_ids"]
    missing, needed = np.setdiff1d(image_ids[kept], held), len(np.unique(image_ids[kept]))
    if not len(missing):
        return Selection(kept, left_out)
    # A split without labels is for a submission, which must be whole.
    may_skip = len(missing) < needed and dialogs.metadata["labelled"]
    if not (may_skip and settings.skip_missing_images):
        skip = ", or set data.skip_missing_images" * may_skip
        raise UserError(
            f"{len(missing)} of {needed} images have no features, or only zeros, in "
            f"{', '.join(map(str, files))}; the first are {missing[:5].tolist()}. "
            f"Add them, or point data.features at this split's file{skip}."
        )
    without = kept & np.isin(image_ids, missing)
    return Selection(kept & ~without, {**left_out, "no_features": int(without.sum())})
