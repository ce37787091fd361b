"""Keeps a split from being shown the photos of another."""

import contextlib
from collections.abc import Callable, Mapping

import numpy as np

from hast_jax.data.split import Split
from hast_jax.errors import MissingFileError, UserError
from hast_jax.extraction.photos import PhotoFile, flickr_split


def require_own_photos(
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
