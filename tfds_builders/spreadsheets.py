"""Reads dialogs from a CSV file that has a round in each row."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hast_jax.core import limits
from hast_jax.core.file_kinds import kind_of
from hast_jax.core.files import require_file
from hast_jax.core.image_names import ImageName
from hast_jax.core.problems import Problems
from hast_jax.errors import UserError
from hast_jax.tfds_builders.dialogs import DialogKey
from hast_jax.tfds_builders.records import whole_number

ENDINGS = ".csv", ".tsv", ".xlsx", ".xls", ".ods"  # The last three get advice, and are not read.
_HEADINGS = {
    "image": "image|imageid|imagename|imagefile|photo|picture|file|filename",
    "question": "questions?",
    "answer": "answers?",
    "dialog": "(dialog|dialogue)(id)?",
    "caption": "captions?",
    "round": "(round|turn)(id)?",
}
_NEEDED = "image", "question", "answer"
_DELIMITERS = ",;\t|"
_LINES_ABOVE = 20  # A title and notes may stand above the headings.
_SAVE_AS = 'Save it as "CSV UTF-8".'


class WrittenDialog(NamedTuple):
    """Each place says where in the file a message should point."""

    place: str
    record: dict[str, Any]
    round_places: list[str]


def read_spreadsheet(path: Path, problems: Problems, unread: set[str]) -> list[WrittenDialog]:
    """Returns the dialogs as records of JSON would have them. Other headings go into `unread`."""
    dialogs: dict[tuple[object, ...], list[tuple[str, dict[str, str]]]] = {}
    above: dict[str, str] = {}
    named_once: set[tuple[object, ...]] = set()  # These dialogs have rows with no image cell.
    for place, row in _rows(path, problems, unread):
        with problems.at(place):
            named = "image" in row
            # People name a photo, and a dialog, only in its first row, or merge those cells.
            if row.get("image", above.get("image")) == above.get("image"):
                row = {key: above[key] for key in ("image", "dialog") if key in above} | row
            above = row
            key = DialogKey.of({"image": row.get("image"), "dialog_id": row.get("dialog")})
            group = key.image_id, key.dialog, ImageName.of(row["image"]).ending
            if named and not key.dialog and group in named_once:
                raise UserError(
                    f'{key} is named again. If this starts another dialog, add a column "dialog".'
                )
            if not named:
                named_once.add(group)
            dialogs.setdefault(group, []).append((place, row))
    return [_joined(rows, problems) for rows in dialogs.values()]


def _joined(rows: list[tuple[str, dict[str, str]]], problems: Problems) -> WrittenDialog:
    place, first = rows[0]
    captions = list(dict.fromkeys(row["caption"] for _, row in rows if "caption" in row))
    if len(captions) > 1:
        problems.add(place, f'{first["image"]} has several captions. Add a column "dialog".')
    # A row may only introduce the photo, with the rounds below it.
    rows = [own for own in rows if own[1].keys() & {"question", "answer"}] or rows
    if any("round" in row for _, row in rows):
        rows = _by_round(rows, problems)
    record = {
        "image": first["image"],
        "dialog_id": first.get("dialog"),
        "caption": "".join(captions[:1]),
        "dialog": [{key: row.get(key) for key in ("question", "answer")} for _, row in rows],
    }
    return WrittenDialog(place, record, [own for own, _ in rows])


def _by_round[Row: tuple[str, Any]](rows: list[Row], problems: Problems) -> list[Row]:
    numbered: dict[int, Row] = {}
    for row in rows:
        with problems.at(row[0]):
            if numbered.setdefault(whole_number(row[1], "round"), row) is not row:
                raise UserError('its photo has this "round" twice. Add a column "dialog".')
    return [numbered[number] for number in sorted(numbered)] or rows


def _rows(path: Path, problems: Problems, unread: set[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yields each row's number as a spreadsheet shows it, and its cells that are not empty."""
    lines = io.StringIO(_text(path), newline="").readlines()
    start, delimiter, headings = _find_headings(path, lines)
    columns = list(map(_column, headings))
    for name in _HEADINGS:
        if len(twins := [own for own in headings if _column(own) == name]) > 1:
            raise UserError(f"{path} has the columns {' and '.join(twins)}. Rename all but one.")
    unread.update(own for own in headings if own and not _column(own))
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    number = start + 1
    try:
        for number, raw in enumerate(reader, start + 2):
            cells, place = [cell.strip() for cell in raw], f"row {number}"
            row = {name: cell for name, cell in zip(columns, cells, strict=False) if name and cell}
            if number_only := re.fullmatch(r"(\d{1,18})([.,]0*)?", row.get("dialog", "")):
                row["dialog"] = str(int(number_only[1]))  # A cell's format may differ by row.
            if any(cells[len(headings) :]):
                problems.add(
                    place, f'it has too many cells. Put a text with a "{delimiter}" in quotes.'
                )
            elif row and cells[: len(headings)] != headings:  # Joined files repeat their headings.
                yield place, row
    except csv.Error as error:
        raise UserError(
            f"{path}: row {number + 1} has a quote that does not pair up ({error})."
        ) from error


def _text(path: Path) -> str:
    require_file(path)
    limits.require_at_most(path.stat().st_size, limits.JSON_BYTES, f"bytes in {path}")
    if kind := kind_of(path):
        raise UserError(f"{path} is {kind}. {_SAVE_AS}")
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}: line {line} is not UTF-8 text. {_SAVE_AS}") from error


def _find_headings(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Returns the first line that has the needed headings, with the delimiter that shows them."""
    tried = [
        (number, delimiter, [cell.strip().strip('"').strip() for cell in line.split(delimiter)])
        for number, line in enumerate(lines[:_LINES_ABOVE])
        for delimiter in _DELIMITERS
    ]

    def missing(cells: list[str]) -> list[str]:
        return [name for name in _NEEDED if name not in map(_column, cells)]

    number, delimiter, cells = min(tried, key=lambda own: len(missing(own[2])), default=(0, "", []))
    if lacking := missing(cells):
        raise UserError(
            f"{path} has no column {' or '.join(lacking)}. It needs a row of headings with "
            f"{', '.join(_NEEDED)}, and has: {', '.join(cells):.100}"
        )
    [headings] = csv.reader([lines[number]], delimiter=delimiter, skipinitialspace=True)
    return number, delimiter, [own.strip() for own in headings]


def _column(heading: str) -> str:
    plain = re.sub(r"[\W_]", "", heading.lower())
    return next((name for name, pattern in _HEADINGS.items() if re.fullmatch(pattern, plain)), "")
