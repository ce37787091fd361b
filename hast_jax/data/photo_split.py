"""Divides one file of dialogs into train and val, so that no photo is in both."""

from collections.abc import Mapping

import numpy as np

from hast_jax.core.image_names import ImageName, hashed
from hast_jax.errors import UserError
from hast_jax.tfds_builders.dialog_builder import DialogBuilder

_STEPS = 2**53


def in_part(
    name: str, dialogs: DialogBuilder, val_share: float, fingerprints: Mapping[int, int]
) -> np.ndarray:
    """Marks the dialogs of "train" or of "val".

    A photo's side follows from its name alone, so it stays there when others are added. The name
    counts with its last folder and without its ending. Names with equal `fingerprints` are copies
    or spellings of one photo, and go to val together.
    """
    names = dialogs.image_names
    draws = np.array(list(map(_draw, names.values())))
    # However few the photos are, each side gets one.
    in_val = (draws < min(val_share, draws.max())) | (draws == draws.min())
    val_ids = np.array(list(names))[in_val].tolist()
    copied = {fingerprints[own] for own in val_ids if own in fingerprints}
    val_ids += [own for own, fingerprint in fingerprints.items() if fingerprint in copied]
    val = np.isin(dialogs.metadata["image_ids"], val_ids)
    if val.all():
        raise UserError(
            f"{dialogs.origin.files[0]} is about one photo, and train and val need one each."
        )
    return val if name == "val" else ~val


def _draw(text: str) -> float:
    """Returns a number from 0 to 1 that is fixed by the name."""
    name = ImageName.of(text)
    folder = () if name.published else name.folders[-1:]
    return hashed("/".join([*folder, name.stem])) % _STEPS / _STEPS
