"""Config keys are the fields of dataclasses. This module finds, checks and fills them."""

import dataclasses
import difflib
import functools
import math
import os
from collections.abc import Collection, Mapping
from typing import Any

from hast_jax.errors import UserError

_KINDS = {kind.__name__: kind for kind in (bool, int, float, str, tuple)}


def at_least(low: float, *, default: Any = dataclasses.MISSING, below: float = math.inf) -> Any:
    return dataclasses.field(default=default, metadata={"range": (low, below)})


def one_of(*choices: str) -> Any:
    """Declares a key whose default is its first choice."""
    return dataclasses.field(default=choices[0], metadata={"choices": choices})


def wired(default: Any = None) -> Any:
    """Declares a field that the library fills in, and that is no key."""
    return dataclasses.field(default=default, metadata={"wired": True})


def keys_of(part: type) -> dict[str, dataclasses.Field[Any]]:
    """Returns the fields whose type a config can hold."""
    fields = dataclasses.fields(part)
    return {field.name: field for field in fields if _kind(field) and "wired" not in field.metadata}


@functools.cache
def with_keys[Section](section: type[Section], *parts: type) -> type[Section]:
    """Returns a subclass of a config's section that also has the keys of those parts."""
    # The first declaration of a key counts.
    declared = reversed((section, *parts))
    fields = {name: field for part in declared for name, field in keys_of(part).items()}
    added = [(name, _kind(field), _fresh(field)) for name, field in fields.items()]
    return dataclasses.make_dataclass(
        section.__name__, added, bases=(section,), frozen=True, kw_only=True
    )


def assemble[Made](part: type[Made], section: object, **given: Any) -> Made:
    """Makes a part from its keys in `section`, and from what it has a field for in `given`."""
    values = vars(section) | given
    names = (field.name for field in dataclasses.fields(part))  # type: ignore[arg-type]
    keys = keys_of(part).keys() | given.keys()
    return part(**{name: values[name] for name in names if name in keys and name in values})


def narrow[Section](
    section: type[Section], values: Any, prefix: str = "", partly: bool = False
) -> Section:
    """Checks `values` and makes a section of them. With `partly`, other keys are passed over."""
    if not isinstance(values, Mapping):
        name = f"config.{prefix}".removesuffix(".")
        raise UserError(f"{name} must be a ConfigDict of settings, not {values!r:.40}.")
    fields = {field.name: field for field in dataclasses.fields(section)}  # type: ignore[arg-type]
    for name in () if partly else values.keys() - fields.keys():
        raise unknown_key(prefix + name, [prefix + known for known in fields])
    checked = {}
    for name, field in fields.items():
        if name in values and isinstance(field.type, type) and dataclasses.is_dataclass(field.type):
            checked[name] = narrow(field.type, values[name], f"{name}.", partly=True)
        elif name in values:
            checked[name] = _checked(field, values[name], prefix + name)
        elif field.default is dataclasses.MISSING:
            raise UserError(
                f"The config lacks {prefix}{name}. Set it there, or start from a shipped config."
            )
    return section(**checked)


def _fresh(field: dataclasses.Field[Any]) -> Any:
    whole = _kind(field) is float and type(field.default) is int  # Flags take the value's type.
    default: Any = field.default
    return dataclasses.field(default=float(default) if whole else default, metadata=field.metadata)


def _kind(field: dataclasses.Field[Any]) -> Any:
    # An annotation is text in a file that imports `annotations` from `__future__`.
    name = field.type if isinstance(field.type, str) else getattr(field.type, "__name__", "")
    return _KINDS.get(name.partition("[")[0])


def _checked(field: dataclasses.Field[Any], value: Any, key: str) -> Any:
    kind, value = _kind(field), as_key_value(value)
    if not isinstance(value, (int, float) if kind is float else kind):
        raise UserError(f"{key} must be of type {kind.__name__}, not {value!r}.")
    if "range" in field.metadata:
        low, below = field.metadata["range"]
        if not low <= value < below:
            upper = f" and below {below}" if below < math.inf else ""
            raise UserError(f"{key} must be at least {low}{upper}, not {value}.")
    if choices := field.metadata.get("choices"):
        require_one_of(choices, value, key)
    return kind(value)


def as_key_value(value: Any) -> Any:
    """Turns a path into text, and lists back into tuples, since JSON has none."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return tuple(map(as_key_value, value)) if isinstance(value, list | tuple) else value


def require_one_of(choices: Collection[str], value: object, key: str) -> None:
    if value not in choices:
        raise UserError(f"{key} must be one of {', '.join(filter(None, choices))}, not {value}.")


def unknown_key(key: str, known: list[str]) -> UserError:
    close = difflib.get_close_matches(key, known, n=1)
    cure = f"Did you mean {close[0]}?" if close else "docs/configuration.md lists the keys."
    return UserError(f"The config has no key {key}. {cure}")


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns nested values by their dotted keys."""
    flat = {}
    for key, value in values.items():
        nested = isinstance(value, Mapping)
        flat.update(flatten(value, f"{prefix}{key}.") if nested else {prefix + key: value})
    return flat
