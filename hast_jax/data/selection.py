"""Which dialogs of a file make a split. Those without features are left out, or refused."""

from collections.abc import Mapping, Sequence

import numpy as np

from hast_jax.data import photo_split
from hast_jax.data.catalogue import SplitOrigin
from hast_jax.data.settings import DataSettings, Selection
from hast_jax.errors import UserError
from hast_jax.tfds_builders.dialog_builder import DialogBuilder
from hast_jax.tfds_builders.image_features import ImageFeatures

_LISTED = 20


def of_split(
    settings: DataSettings,
    name: str,
    origin: SplitOrigin,
    dialogs: DialogBuilder,
    images: ImageFeatures | None = None,
) -> Selection:
    chosen = settings.select(dialogs)
    if not origin.split_by_photo:
        return chosen
    prints = (
        {key: int(images.fingerprints[row]) for key, row in images.row_of.items()} if images else {}
    )
    part = photo_split.in_part(name, dialogs, settings.val_share, prints)
    return chosen._replace(kept=chosen.kept & part)


def listed_names(dialogs: DialogBuilder, image_ids: np.ndarray) -> list[int | str]:
    """Returns the first few of those images, as the dialogs spell them."""
    first = [np.argmax(dialogs.metadata["image_ids"] == own) for own in image_ids[:_LISTED]]
    return sorted(
        (dialogs.key(int(own)).image for own in first), key=lambda n: (isinstance(n, str), n)
    )


def with_images(
    dialogs: DialogBuilder,
    chosen: Selection,
    may_skip: bool,
    held: np.ndarray,
    files: Sequence[object],
    faults: Mapping[int, str],
) -> Selection:
    """Returns the dialogs to use, given that the feature `files` hold the images `held`."""
    (kept, left_out), image_ids = chosen, dialogs.metadata["image_ids"]
    missing, needed = np.setdiff1d(image_ids[kept], held), len(np.unique(image_ids[kept]))
    if not len(missing):
        return chosen
    # A split without labels is for a submission, which must be whole.
    could_skip = len(missing) < needed and dialogs.metadata["labelled"]
    if not (could_skip and may_skip):
        where, skip = ", ".join(map(str, files)), ", or set data.skip_missing_images" * could_skip
        for own in faults.keys() & missing.tolist():
            raise UserError(f"{where}: image {dialogs.image_names[own]}: {faults[own]}")
        raise UserError(
            f"{len(missing)} of {needed} images have no features, or only zeros, in {where}; "
            f"the first are {listed_names(dialogs, missing)}. "
            f"Add them, or point data.features at this split's file{skip}."
        )
    without = kept & np.isin(image_ids, missing)
    return Selection(kept & ~without, {**left_out, "no_features": int(without.sum())})
