"""An order for each round's options that does not depend on how its file lists them.

Ranks, the re-ranker's shortlist and HAST all break ties by position. In this order, a position
comes from a hash of the option's text and its round, so tied options rank as by chance.
"""

import numpy as np

from hast_jax.core import limits
from hast_jax.core.padding import NONE
from hast_jax.tfds_builders.dialogs import Dialog

_ODD = np.uint64(0x9E3779B97F4A7C15)  # Multiplying by it spreads a change over the higher bits.


def fixed_order(dialog: Dialog, answer_hashes: np.ndarray) -> np.ndarray:
    """Returns the places in the file [T, N] of each round's first option, its second, and so on.

    Of options with the same text, the true answer comes last, and the more relevant come later.
    """
    rounds, options = np.arange(len(dialog.options), dtype=np.uint64), dialog.options
    salts = (np.uint64([dialog.image_id]) * np.uint64(limits.ROUNDS) + rounds) * _ODD
    keys = (answer_hashes[options] ^ salts[:, None]) * _ODD
    keys = (keys ^ (keys >> 32)) * _ODD >> 32 << 32
    labelled = np.flatnonzero(dialog.targets != NONE)
    keys[labelled, dialog.targets[labelled]] |= 1 << 31
    # The bits of a float that is not negative rise with its value.
    keys[dialog.dense_rounds] |= np.abs(dialog.relevances).view(np.uint32)
    keys[options == NONE] = np.iinfo(np.uint64).max
    return keys.argsort(kind="stable")


def reordered(dialog: Dialog, order: np.ndarray) -> Dialog:
    targets = (order == dialog.targets[:, None]).argmax(axis=1).astype(np.int32)
    return dialog._replace(
        options=np.take_along_axis(dialog.options, order, axis=1),
        targets=np.where(dialog.targets == NONE, dialog.targets, targets),
        relevances=np.take_along_axis(dialog.relevances, order[dialog.dense_rounds], axis=1),
    )
