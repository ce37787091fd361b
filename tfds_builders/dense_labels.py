"""Reads the dense annotations, which rate every option of some rounds."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from hast_jax.core.files import start_of
from hast_jax.errors import UserError
from hast_jax.tfds_builders.dialogs import DialogFile, DialogFinder
from hast_jax.tfds_builders.records import numbers


def holds_relevances(path: Path) -> bool:
    start = start_of(path)
    return start.startswith(b"[") and b'relevance"' in start


def with_relevances(source: DialogFile, dialogs_path: Path, path: Path) -> DialogFile:
    """Records about other dialogs are passed over, and counted."""
    if source.built_lists:
        raise UserError(f'{path} rates options, but {dialogs_path} lists no "answer_options".')
    dialogs = list(source.dialogs)

    def add(record: dict[str, Any], place: int, index: int) -> None:
        dialog = dialogs[place]
        # The train sample uses the shorter key.
        values = numbers(record, "relevance" if "relevance" in record else "gt_relevance")
        count = dialog.option_counts[index]
        if len(values) != count or values.min() < 0:
            raise UserError(f"it needs a relevance of 0 or more for each of {count} options.")
        if index in dialog.dense_rounds:
            raise UserError(f"{source.keys[place]}, round {index + 1} is annotated twice.")
        row = np.pad(values, (0, dialog.options.shape[1] - count)).astype(np.float32)
        dialogs[place] = dialog._replace(
            dense_rounds=np.append(dialog.dense_rounds, np.int32(index)),
            relevances=np.vstack([dialog.relevances, row]),
        )

    others = DialogFinder(dialogs, source.keys).visit_rounds(path, dialogs_path, add)
    return dataclasses.replace(source, dialogs=dialogs, dense_passed_over=others)
