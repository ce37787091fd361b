"""Named parts of a split, such as VisDialConv, whose rounds get metrics of their own."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hast_jax.core.console import say
from hast_jax.core.files import local_path, read_json_records, read_lines, start_of
from hast_jax.core.padding import NONE
from hast_jax.core.problems import Problems
from hast_jax.errors import UserError
from hast_jax.tfds_builders.dialogs import Dialog, DialogFinder, DialogKey
from hast_jax.tfds_builders.visdial_files import is_official, read_dialogs


def read_subsets(
    files: Sequence[str], dialogs: Sequence[Dialog], keys: Sequence[DialogKey]
) -> dict[str, dict[int, Dialog]]:
    """Returns each subset's dialogs by their place, with the options of other rounds removed.

    Each of `files` is `FILE` or `NAME=FILE`.
    """
    subsets: dict[str, dict[int, Dialog]] = {}
    for text in files:
        name, equals, file = text.partition("=")
        if not equals or local_path(text).exists():
            name, file = Path(text).stem, text
        if name in subsets:
            raise UserError(f"Two subsets are called {name}. Write each as --subset NAME=FILE.")
        rounds = _listed_rounds(local_path(file), dialogs, DialogFinder(dialogs, keys))
        subsets[name] = {place: _only(dialogs[place], own) for place, own in rounds.items()}
    return subsets


def _listed_rounds(
    path: Path, dialogs: Sequence[Dialog], finder: DialogFinder
) -> dict[int, set[int]]:
    rounds: dict[int, set[int]] = {}
    others = 0
    with Problems(path) as problems:
        for where, entry in _entries(path, problems):
            with problems.at(where):
                record = entry if isinstance(entry, dict) else {"image_id": entry}
                others += not (places := finder.places(record))
                for place in places:
                    whole, named = range(len(dialogs[place].questions)), "round_id" in record
                    own = [finder.round_in(place, record)] if named else whole
                    rounds.setdefault(place, set()).update(own)
    if not rounds:
        raise UserError(f"The subset {path} names none of the dialogs that are scored.")
    if others:
        say(f"Passed over {others:,} entries of {path.name}, whose dialogs are not scored.")
    return rounds


def _entries(path: Path, problems: Problems) -> Iterable[tuple[str, Any]]:
    if path.suffix.lower() == ".txt":
        return ((f"line {n}", line.decode(errors="replace")) for n, _, line in read_lines(path))
    if path.suffix.lower() in (".csv", ".zip") or (
        b'"data"' in start_of(path) and is_official(path)
    ):
        return ((str(key), key.fields) for key in read_dialogs(path).keys)
    return read_json_records(path, problems)


def _only(dialog: Dialog, rounds: set[int]) -> Dialog:
    kept = np.isin(np.arange(len(dialog.questions)), list(rounds))
    annotated = kept[dialog.dense_rounds]
    return dialog._replace(
        options=np.where(kept[:, None], dialog.options, NONE),
        targets=np.where(kept, dialog.targets, NONE),
        dense_rounds=dialog.dense_rounds[annotated],
        relevances=dialog.relevances[annotated],
    )
