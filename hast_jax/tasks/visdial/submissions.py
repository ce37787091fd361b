"""EvalAI's rank files: a record for each round with options, `ranks[i]` being option i's rank.

A user's own lists of options can change, so there each record also has a digest of its list.
"""

import array
import functools
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hast_jax.core.console import say
from hast_jax.core.file_kinds import ARRAY, kind_of
from hast_jax.core.files import require_file
from hast_jax.core.padding import NONE, ragged_rows
from hast_jax.core.tallies import Runs, generated_label
from hast_jax.errors import UserError
from hast_jax.tasks.visdial.metrics import dialog_tallies
from hast_jax.text.words import text_hashes
from hast_jax.tfds_builders.dialogs import Dialog, DialogFile, DialogFinder, DialogKey
from hast_jax.tfds_builders.records import numbers, packing
from hast_jax.tfds_builders.visdial_files import read_dialogs

_DIGEST_KEY = "options_digest"
_ODD = np.uint64(0x9E3779B97F4A7C15)
_STANDARD_ERRORS = 4  # Ranks for other lists pass this about once in 30,000 times.


class Submission(NamedTuple):
    ranks: dict[int, np.ndarray]  # It has the ranks [T, N] of each ranked dialog, by its place.
    passed_over: int  # So many records were about other dialogs.


def submission_records(
    dialogs: Sequence[Dialog],
    keys: Sequence[DialogKey],
    ranks: Iterable[np.ndarray],
    answer_hashes: np.ndarray | None,
) -> list[dict[str, Any]]:
    """With `answer_hashes`, each record gets the digest of its options."""
    records = []
    for dialog, key, rows in zip(dialogs, keys, ranks, strict=True):
        digests = None if answer_hashes is None else _digests(dialog, answer_hashes)
        for index, count in enumerate(dialog.option_counts):
            if count:
                ranked = {"round_id": index + 1, "ranks": rows[index, :count].tolist()}
                digest = {_DIGEST_KEY: digests[index]} if digests else {}
                records.append(key.fields | ranked | digest)
    return records


def read_submission(path: Path, source: DialogFile, source_path: Path) -> Submission:
    """A dialog is ranked in all its rounds with options, or in none. A test file needs them all."""
    require_file(path)
    if kind_of(path) == ARRAY:
        raise UserError(
            f"{path} is an array of scores, and a JSON rank file is needed: a list of records "
            'with "image_id", "round_id" and "ranks". `evaluate` writes one as ranks.json.'
        )
    collected = _Ranks(source)
    others = DialogFinder(source.dialogs, source.keys).visit_rounds(
        path, source_path, collected.add, packing("ranks")
    )
    rows, marked = collected.by_place, collected.marked
    missing = [
        f"{source.keys[place]}, round {index + 1}"
        for place in (sorted(rows) if source.labelled else range(len(source.dialogs)))
        for index, count in enumerate(collected.counts(place))
        if count and not (place in rows and rows[place][index])
    ]
    if missing:
        raise UserError(f"{path} has no ranks for {len(missing)} rounds, first {missing[0]}.")
    ranks = {place: ragged_rows(rows[place], 0) for place in sorted(rows)}
    if source.built_lists and not marked:
        dialogs = [source.dialogs[place] for place in ranks]
        _require_evident_fit(path, dialogs, np.concatenate(list(ranks.values())))
    elif source.written_out and not marked:
        _require_another_systems(path)
    return Submission(ranks, others)


class _Ranks:
    """Checks a file's records one by one, and gathers their ranks."""

    def __init__(self, source: DialogFile) -> None:
        self.by_place: dict[int, list[array.array[int]]] = {}
        self.marked: bool | None = None  # The first record tells whether the file has digests.
        hashes = functools.cache(lambda: text_hashes(source.answers))
        self._digests = functools.cache(lambda place: _digests(source.dialogs[place], hashes()))
        self.counts = functools.cache(lambda place: source.dialogs[place].option_counts.tolist())
        self._source = source

    def add(self, record: dict[str, Any], place: int, index: int) -> None:
        values: Any = record.get("ranks")
        if not isinstance(values, array.array):  # Then some of them are not whole numbers.
            values = numbers(record, "ranks")
        counts = self.counts(place)
        if not (count := counts[index]):
            raise UserError("its round has no options to rank.")
        if self.marked is None:
            self.marked = _DIGEST_KEY in record
        if record.get(_DIGEST_KEY) != (self._digests(place)[index] if self.marked else None):
            raise UserError(
                "the ranks were made for another list of options. Give the dialogs that were "
                "evaluated, or evaluate again with --source_dir."
            )
        if len(values) != count or _places(count).difference(values):
            raise UserError(f"the ranks must hold each of 1 to {count} once.")
        if place not in self.by_place:
            self.by_place[place] = [array.array("I")] * len(counts)
        if self.by_place[place][index]:
            raise UserError(f"{self._source.keys[place]}, round {index + 1} is ranked twice.")
        self.by_place[place][index] = values


@functools.cache
def _places(count: int) -> frozenset[int]:
    return frozenset(range(1, count + 1))


def coverage(source: DialogFile, scored: int, passed_over: int) -> dict[str, int]:
    """Says what the files do not have in common, and returns those counts for the metrics."""
    counts = {
        "ranks_passed_over": passed_over,
        "dense_passed_over": source.dense_passed_over,
        "dialogs_without_ranks": len(source.dialogs) - scored,
    }
    if counts["dialogs_without_ranks"]:
        say(f"Only {scored:,} of the {len(source.dialogs):,} dialogs are ranked, and are scored.")
    if passed_over:
        say(f"Passed over {passed_over:,} rank records, which are about other dialogs.")
    return {name: count for name, count in counts.items() if count}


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


def dialog_runs(path: Path, dense: Path | None, paths: list[Path]) -> tuple[Runs, dict[str, Any]]:
    """Returns each rank file's tallies on the dialogs that all of them rank, and notes on those."""
    source = read_dialogs(path, dense)
    if not source.labelled:
        raise UserError(f"{path} has no true answers to compare by. Use a val file.")
    files = [read_submission(own, source, path) for own in paths]
    # The bootstrap draws by position, so the order must not be the file's.
    common = [place for place in source.fixed_order if all(place in own.ranks for own in files)]
    if not common:
        raise UserError("The rank files have no dialog in common.")
    dialogs = [source.dialogs[place] for place in common]
    runs = [dialog_tallies(dialogs, [own.ranks[place] for place in common]) for own in files]
    notes = coverage(source, len(common), sum(own.passed_over for own in files))
    rounds = int(runs[0]["mrr"].counts.sum())
    return runs, {"rounds": rounds, **notes, **generated_label(source.generated)}
