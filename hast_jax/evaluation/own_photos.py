"""Finds a split's photos, and keeps it from being shown those of another."""

import contextlib
from collections.abc import Callable, Mapping

import numpy as np

from hast_jax.core.image_names import matched
from hast_jax.data.split import Split
from hast_jax.errors import MissingFileError, UserError
from hast_jax.extraction.photos import PhotoFile, flickr_split


def photos_of_split(
    photos: Mapping[int, PhotoFile], split: Split, name: str, open_split: Callable[[str], Split]
) -> dict[int, PhotoFile]:
    """Returns the photos by the ids that the split's dialogs have."""
    if not photos:
        return {}
    _require_own(photos, split, name, open_split)
    found = matched(split.image_names, {key: photo.name for key, photo in photos.items()})
    return {image_id: photos[own] for image_id, own in found.items()}


def _require_own(
    photos: Mapping[int, PhotoFile], split: Split, name: str, open_split: Callable[[str], Split]
) -> None:
    """The Flickr photos of v1.0 val and test reuse the ids of train's COCO photos."""
    owner = flickr_split(photos)
    if not owner and split.origin.version == "1.0" and name != "train":
        with contextlib.suppress(MissingFileError):
            in_train = np.isin(split.image_ids, open_split("train").image_ids)
            owner = "train" * any(image_id in photos for image_id in split.image_ids[in_train])
    if owner not in ("", name):
        raise UserError(f"--images holds the photos of {owner}, not those of {name}.")
