"""What every file of dialogs is read into, and how other files point at its dialogs."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hast_jax.core.image_names import ImageName
from hast_jax.core.padding import NONE
from hast_jax.core.problems import Problems
from hast_jax.errors import UserError
from hast_jax.tfds_builders.feature_files import split_named
from hast_jax.tfds_builders.records import Hook, field, records_of, whole_number, written_field


class Dialog(NamedTuple):
    """Questions, answers and options are indices into their file's pools."""

    image_id: int
    questions: np.ndarray  # [T]
    answers: np.ndarray  # [T]
    options: np.ndarray  # [T, N]
    targets: np.ndarray  # [T] the true answer's place among the options
    dense_rounds: np.ndarray  # [annotated rounds] from 0
    relevances: np.ndarray  # [annotated rounds, N]

    @property
    def option_counts(self) -> np.ndarray:
        return (self.options != NONE).sum(axis=-1)


class DialogKey(NamedTuple):
    """Names a dialog as its file does."""

    image: int | str
    dialog: str = ""  # It tells a photo's dialogs apart.

    @classmethod
    def of(cls, record: Any) -> DialogKey:
        short = isinstance(record, dict) and "image" in record and "image_id" not in record
        value = field(record, key := "image" if short else "image_id")
        if isinstance(value, str) and not (value.strip().isdecimal() and len(value) < 19):
            if not (image := written_field(record, key).strip()):
                raise UserError(f'"{key}" is empty.')
            return cls(image, _dialog_name(record))
        return cls(whole_number(record, key), _dialog_name(record))

    @property
    def image_id(self) -> int:
        return self.image if isinstance(self.image, int) else ImageName.of(self.image).id

    @property
    def fields(self) -> dict[str, int | str]:
        """Returns what a record needs to point at the dialog."""
        return {"image_id": self.image} | ({"dialog_id": self.dialog} if self.dialog else {})

    def __str__(self) -> str:
        return f"image {self.image}" + f", dialog {self.dialog}" * bool(self.dialog)


def _dialog_name(record: dict[str, Any]) -> str:
    return "" if record.get("dialog_id") is None else written_field(record, "dialog_id").strip()


@dataclasses.dataclass(frozen=True)
class DialogFile:
    questions: list[str]
    answers: list[str]
    captions: list[str]
    dialogs: list[Dialog]
    keys: list[DialogKey]
    generated: bool = False
    written_out: bool = False  # The file spells its texts out, in place of indexing pools.
    built_lists: bool = False  # The file has no options, so they were built for it.
    dense_passed_over: int = 0  # So many dense records were about other dialogs.

    @property
    def labelled(self) -> bool:
        """Tells whether the true answers are given. Then every round has one."""
        return bool(self.dialogs[0].targets[0] != NONE)

    @property
    def own_lists(self) -> bool:
        """Tells whether the lists of options are the user's or were built, and so may change."""
        return self.written_out or self.built_lists

    @property
    def fixed_order(self) -> list[int]:
        """Returns the dialogs' places in an order that does not depend on the file's."""
        return sorted(
            range(len(self.keys)), key=lambda i: (self.dialogs[i].image_id, self.keys[i][1])
        )


class DialogFinder:
    """Finds what the records of a dense, rank or subset file are about."""

    def __init__(self, dialogs: Sequence[Dialog], keys: Sequence[DialogKey]) -> None:
        self._dialogs = dialogs
        self._places: dict[int, dict[str, int]] = {}
        for place, (dialog, key) in enumerate(zip(dialogs, keys, strict=True)):
            self._places.setdefault(dialog.image_id, {})[key.dialog] = place

    def places(self, record: Any) -> list[int]:
        """Returns the dialog that the record names, or else all of its image's dialogs."""
        key = DialogKey.of(record)
        named = self._places.get(key.image_id, {})
        return [place for name, place in named.items() if key.dialog in ("", name)]

    def round_in(self, place: int, record: Any) -> int:
        rounds = len(self._dialogs[place].questions)
        return whole_number(record, "round_id", low=1, below=rounds + 1) - 1

    def visit_rounds(
        self,
        path: Path,
        dialogs_path: Path,
        visit: Callable[[dict[str, Any], int, int], None],
        hook: Hook | None = None,
    ) -> int:
        """Calls `visit` with each record of that file, its dialog's place and its round from 0.

        Returns how many records were passed over, since they are about other dialogs.
        """
        records, others = records_of(path, '"image_id" and "round_id"', hook), 0
        with Problems(path) as problems:
            for where, record in records:
                with problems.at(where):
                    if len(places := self.places(record)) > 1:
                        raise UserError('its image has several dialogs, so it needs a "dialog_id".')
                    others += not places
                    for place in places:
                        visit(record, place, self.round_in(place, record))
        if others == len(records):
            raise UserError(
                f"{path} and {dialogs_path} have no dialog in common. Are they of one split?"
            )
        # The splits of v1.0 share ids by chance, for photos that differ.
        name = path.parent.name if path.parent.parent.name == "evaluation" else path.name
        splits = {split_named(name), split_named(dialogs_path.name)}
        if others and None not in splits and len(splits) > 1:
            raise UserError(
                f"{path} and {dialogs_path} are named for different splits, and do not fit."
            )
        return others
