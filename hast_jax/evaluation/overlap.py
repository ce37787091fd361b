"""What a run has already seen of the dialogs that it is scored on."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Seen(NamedTuple):
    """Each field holds fingerprints, which `Split` gives for dialogs and for their images."""

    trained_dialogs: np.ndarray = np.zeros(0, np.uint64)
    trained_images: np.ndarray = np.zeros(0, np.uint64)
    val_dialogs: np.ndarray = np.zeros(0, np.uint64)  # Its best checkpoint was picked on these.

    @classmethod
    def union(cls, parts: Iterable[Seen]) -> Seen:
        return cls(*(np.unique(np.concatenate(field)) for field in zip(*parts, strict=True)))


def count_shared(images: np.ndarray, trained_images: np.ndarray) -> int:
    return len(np.intersect1d(images, trained_images))


def shared_images_note(count: int, split: str, by_features: bool) -> str:
    images = f"{count:,} images of {split}"
    if by_features:
        return f"{images} are also among the training images, which inflates scores."
    return f"{images} have the id of a training image, and may be the same photos."
