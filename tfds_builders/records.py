"""Checked access to the values of a JSON record."""

import array
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from hast_jax.core import limits
from hast_jax.core.files import read_json
from hast_jax.errors import UserError

type Hook = Callable[[dict[str, Any]], dict[str, Any]]  # It gets each JSON object as it is read.

_KIND_NAMES: dict[type, str] = {list: "a list", dict: "an object", str: "text"}


def records_of(path: Path, keys: str, hook: Hook | None = None) -> list[tuple[str, Any]]:
    """Returns the records of a JSON list, each with its place for messages."""
    records = read_json(path, object_hook=hook)
    if not isinstance(records, list) or not records:
        raise UserError(f"{path} must be a list of records with {keys}.")
    return [(f"record {number}", record) for number, record in enumerate(records, start=1)]


def packing(key: str) -> Hook:
    """Returns a JSON hook that turns `key` into an `array`, if it lists whole numbers from 0.

    As Python ints, the options of VisDial's train file would take over 4 GB.
    """

    def pack(record: dict[str, Any]) -> dict[str, Any]:
        if values := record.get(key):
            try:
                record[key] = array.array("I", values)
            except TypeError, OverflowError:  # They may be saved as 7.0 or "7".
                spelt = as_numbers(values)
                if spelt is not None and np.all((spelt % 1 == 0) & (spelt >= 0) & (spelt < 2**32)):
                    record[key] = array.array("I", map(int, spelt))
        return record

    return pack


def field(record: Any, key: str) -> Any:
    if not isinstance(record, dict) or record.get(key) is None:
        raise UserError(f'"{key}" is missing.')
    return record[key]


def typed_field[Value](record: Any, key: str, kind: type[Value]) -> Value:
    value = field(record, key)
    if not isinstance(value, kind):
        raise UserError(f'"{key}" must be {_KIND_NAMES[kind]}.')
    return value


def text_field(record: Any, key: str) -> str:
    text = typed_field(record, key, str)
    limits.require_at_most(len(text), limits.TEXT_CHARACTERS, f'characters of "{key}"')
    return text


def written_field(record: Any, key: str) -> str:
    """Returns a text that a user wrote, which JSON may have saved as a number."""
    value = field(record, key)
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return str(value).removesuffix(".0")
    return text_field(record, key)


def whole_number(record: Any, key: str, low: int = 0, below: int = 2**63) -> int:
    """Returns an integer in range, also one saved as 7.0 or "7"."""
    value = field(record, key)
    if type(value) is int and low <= value < below:
        return value
    if isinstance(value, str) and value.strip().isdecimal() and len(value) < 100:
        value = int(value)
    if type(value) not in (int, float) or not low <= value < below or value != int(value):
        bounds = f"from {low}" + (f" to {below - 1}" if below < 2**63 else "")
        raise UserError(f'"{key}" must be a whole number {bounds}, not {value!r:.40}.')
    return int(value)


def as_numbers(values: Any) -> np.ndarray | None:
    """Turns a list of numbers, or of their spellings, into a vector, and all else into None."""
    try:
        numbers = np.asarray(values, np.float64)
    except TypeError, ValueError, OverflowError:
        return None
    return numbers if numbers.ndim == 1 and len(numbers) and np.isfinite(numbers).all() else None


def numbers(record: Any, key: str) -> np.ndarray:
    values = as_numbers(field(record, key))
    if values is None:
        raise UserError(f'"{key}" must be a list of numbers.')
    return values
