"""EvalAI's rank files: a record for each round with options, `ranks[i]` being option i's rank.

A user's own lists of options can change, so there each record also has a digest of its list.
"""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hast_jax.core.console import say
from hast_jax.core.padding import NONE
from hast_jax.core.tallies import Runs
from hast_jax.errors import UserError, error_context
from hast_jax.tasks.visdial.metrics import dialog_tallies
from hast_jax.text.words import text_hashes
from hast_jax.tfds_builders.records import numbers, records_of
from hast_jax.tfds_builders.visdial_files import (
    ROUND_KEYS,
    Dialog,
    DialogFile,
    find_round,
    read_dialogs,
)

_DIGEST_KEY = "options_digest"
_ODD = np.uint64(0x9E3779B97F4A7C15)
_STANDARD_ERRORS = 4  # Ranks for other lists pass this about once in 30,000 times.


def submission_records(
    dialogs: Sequence[Dialog], ranks: Iterable[np.ndarray], answer_hashes: np.ndarray | None
) -> list[dict[str, Any]]:
    """With `answer_hashes`, each record gets the digest of its options."""
    records = []
    for dialog, rows in zip(dialogs, ranks, strict=True):
        digests = None if answer_hashes is None else _digests(dialog, answer_hashes)
        for index, count in enumerate(dialog.option_counts):
            if count:
                place = {"image_id": dialog.image_id, "round_id": index + 1}
                digest = {_DIGEST_KEY: digests[index]} if digests else {}
                records.append(place | {"ranks": rows[index, :count].tolist()} | digest)
    return records


def read_submission(path: Path, source: DialogFile) -> list[np.ndarray]:
    """Returns each dialog's ranks [T, N]. Every round with options must have one permutation."""
    dialogs, records, digests = source.dialogs, records_of(path, ROUND_KEYS), {}
    if any(isinstance(record, dict) and _DIGEST_KEY in record for _, record in records):
        hashes = text_hashes(source.answers)
        digests = {dialog.image_id: _digests(dialog, hashes) for dialog in dialogs}
    by_image = {dialog.image_id: dialog for dialog in dialogs}
    ranks = {dialog.image_id: np.zeros_like(dialog.options) for dialog in dialogs}
    for place, record in records:
        with error_context(place):
            dialog, index = find_round(record, by_image)
            name = f"image {dialog.image_id}, round {index + 1}"
            values, count = numbers(record, "ranks"), dialog.option_counts[index]
            if not count:
                raise UserError(f"{name} has no options to rank.")
            if digests and record.get(_DIGEST_KEY) != digests[dialog.image_id][index]:
                raise UserError(
                    f"the ranks of {name} were made for another list of options. Give the dialogs "
                    "that were evaluated, or evaluate again with --source_dir."
                )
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
    if source.built_lists and not digests:
        _require_evident_fit(path, dialogs, np.concatenate(list(ranks.values())))
    elif source.written_out and not digests:
        _require_another_systems(path)
    return list(ranks.values())


def _digests(dialog: Dialog, answer_hashes: np.ndarray) -> list[str]:
    """Returns a digest for each round, of its options' texts in their order."""
    weights = np.cumprod(np.full(dialog.options.shape[1], _ODD))
    sums = np.sum((answer_hashes[dialog.options] + 1) * weights, 1, where=dialog.options != NONE)
    return [f"{total >> 32:08x}" for total in sums.tolist()]


def _require_another_systems(path: Path) -> None:
    """Release 0.1.0 ranked lists that it had built, in place of the options of a JSONL file."""
    beside = path.with_name("metrics.json")
    metrics = beside.read_bytes() if beside.is_file() else b""
    if b'"checkpoint": "checkpoints/' in metrics and b'"stage"' not in metrics:
        raise UserError(
            f"{path} is from release 0.1.0, which ranked other lists of options than those of "
            "these dialogs. Evaluate again, with --source_dir."
        )
    say(f'{path} has no "{_DIGEST_KEY}", so it is taken to rank the options as they are listed.')


def _require_evident_fit(path: Path, dialogs: Sequence[Dialog], ranks: np.ndarray) -> None:
    """Judges ranks [rounds, N] for built lists that lack digests, as those of release 0.1.0 do.

    The true answers' places are random, so ranks for other lists do no better than chance. That
    release drew the same places, but dealt them out in the order of the file.
    """

    def mean_rank(order: Iterable[Dialog]) -> float:
        return ranks[np.arange(len(ranks)), np.concatenate([d.targets for d in order])].mean()

    rounds, options = ranks.shape
    clear = (options + 1) / 2 - _STANDARD_ERRORS * math.sqrt((options**2 - 1) / 12 / rounds)
    if mean_rank(dialogs) > min(clear, mean_rank(sorted(dialogs, key=lambda d: d.image_id))):
        raise UserError(
            f'{path} has no "{_DIGEST_KEY}", and may be made for other lists of options than '
            "those that are built for these dialogs. Evaluate again, with --source_dir."
        )


def dialog_runs(path: Path, dense: Path | None, paths: list[Path]) -> tuple[Runs, bool]:
    """Returns the tallies of each rank file, and whether the dialogs are generated."""
    source = read_dialogs(path, dense)
    runs = []
    for own in paths:
        # The bootstrap draws by position, so the order must not be the file's.
        pairs = zip(source.dialogs, read_submission(own, source), strict=True)
        dialogs, ranks = zip(*sorted(pairs, key=lambda pair: pair[0].image_id), strict=True)
        runs.append(dialog_tallies(dialogs, ranks))
    if not runs[0]:
        raise UserError(f"{path} has no true answers to compare by. Use a val file.")
    return runs, source.generated
