"""EvalAI's rank files: a record for each round with options, `ranks[i]` being option i's rank."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hast_jax.errors import UserError
from hast_jax.files import write_json
from hast_jax.tfds_builders.records import located, numbers, records_of
from hast_jax.tfds_builders.visdial_files import ROUND_KEYS, Dialog, find_round


def write_submission(path: Any, dialogs: Sequence[Dialog], ranks: Sequence[np.ndarray]) -> None:
    records = [
        {"image_id": dialog.image_id, "round_id": index + 1, "ranks": rows[index, :count].tolist()}
        for dialog, rows in zip(dialogs, ranks, strict=True)
        for index, count in enumerate(dialog.option_counts)
        if count
    ]
    write_json(path, records, indent=None)


def read_submission(path: Path, dialogs: Sequence[Dialog]) -> list[np.ndarray]:
    """Each dialog's ranks [T, N]. Every round with options must have one permutation."""
    by_image = {dialog.image_id: dialog for dialog in dialogs}
    ranks = {dialog.image_id: np.zeros_like(dialog.options) for dialog in dialogs}
    for place, record in records_of(path, ROUND_KEYS):
        with located(place):
            dialog, index = find_round(record, by_image)
            name = f"image {dialog.image_id}, round {index + 1}"
            values, count = numbers(record, "ranks"), dialog.option_counts[index]
            if not count:
                raise UserError(f"{name} has no options to rank.")
            if not np.array_equal(np.sort(values), np.arange(1, count + 1)):
                raise UserError(f"the ranks of {name} must hold each of 1 to {count} once.")
            if ranks[dialog.image_id][index].any():
                raise UserError(f"{name} is ranked twice.")
            ranks[dialog.image_id][index, :count] = values
    missing = [
        f"image {dialog.image_id}, round {index + 1}"
        for dialog in dialogs
        for index in np.flatnonzero((dialog.option_counts > 0) & ~ranks[dialog.image_id].any(-1))
    ]
    if missing:
        raise UserError(f"{path} has no ranks for {len(missing)} rounds, first {missing[0]}.")
    return list(ranks.values())
