"""Leaves out, or refuses, the dialogs whose images have no features."""

from collections.abc import Sequence

import numpy as np

from hast_jax.data.settings import DataSettings, Selection
from hast_jax.errors import UserError
from hast_jax.tfds_builders.dialog_builder import DialogBuilder


def with_images(
    dialogs: DialogBuilder, settings: DataSettings, held: np.ndarray, files: Sequence[object]
) -> Selection:
    """Returns the dialogs to use, given that the feature `files` hold the images `held`."""
    (kept, left_out), image_ids = settings.select(dialogs), dialogs.metadata["image_ids"]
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
