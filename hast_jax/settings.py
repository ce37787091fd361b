"""A config narrowed to typed, checked values. `docs/configuration.md` explains each key."""

import dataclasses
import difflib
import math
from collections.abc import Mapping
from typing import Any, TypeVar

from hast_jax.errors import UserError

Section = TypeVar("Section")

PHASES = ("supervised", "hast")
VERSIONS = ("1.0", "0.9")


def _at_least(low: float, below: float = math.inf) -> Any:
    return dataclasses.field(metadata={"range": (low, below)})


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataSettings:
    source_dir: str
    data_dir: str
    features: str
    version: str = dataclasses.field(metadata={"choices": ("auto", *VERSIONS)})
    glove: str
    generated_dialogs: int = _at_least(0)
    min_word_count: int = _at_least(1)
    caption_length: int = _at_least(1)
    question_length: int = _at_least(1)
    answer_length: int = _at_least(1)

    @property
    def has_features(self) -> bool:
        return self.features.lower() != "none"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelSettings:
    hidden_size: int = _at_least(1)
    embedding_size: int = _at_least(1)
    lstm_layers: int = _at_least(1)
    dropout: float = _at_least(0, below=1)
    co_attention: bool
    history_gate: bool
    eca_heads: int = _at_least(0)
    blocks: int = _at_least(1)
    share_blocks: bool


@dataclasses.dataclass(frozen=True, kw_only=True)
class PhaseSettings:
    epochs: int = _at_least(0)
    learning_rate: float = _at_least(0)
    decay_every: int = _at_least(1)
    decay_rate: float = _at_least(0)

    def learning_rate_in(self, epoch: int) -> float:
        return self.learning_rate * self.decay_rate ** (epoch // self.decay_every)


@dataclasses.dataclass(frozen=True, kw_only=True)
class HastSettings(PhaseSettings):
    top_k: int = _at_least(1)
    renormalize: bool
    alpha: float = _at_least(0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    seed: int = _at_least(0, below=2**32)
    batch_size: int = _at_least(1)
    eval_batch_size: int = _at_least(1)
    init_from: str
    max_steps: int = _at_least(0)
    log_every: int = _at_least(1)
    checkpoint_every: int = _at_least(1)
    data: DataSettings
    model: ModelSettings
    supervised: PhaseSettings
    hast: HastSettings

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Settings":
        return _narrow(cls, values, prefix="")


def unknown_key(key: str, known: list[str]) -> UserError:
    close = difflib.get_close_matches(key, known, n=1)
    cure = f"Did you mean {close[0]}?" if close else "docs/configuration.md lists the keys."
    return UserError(f"The config has no key {key}. {cure}")


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested values by their dotted keys."""
    flat = {}
    for key, value in values.items():
        nested = isinstance(value, Mapping)
        flat.update(flatten(value, f"{prefix}{key}.") if nested else {prefix + key: value})
    return flat


def _narrow(section: type[Section], values: Mapping[str, Any], prefix: str) -> Section:
    fields = {field.name: field for field in dataclasses.fields(section)}  # type: ignore[arg-type]
    for name in values.keys() - fields.keys():
        raise unknown_key(prefix + name, [prefix + known for known in fields])
    for name in fields.keys() - values.keys():
        raise UserError(f"The config lacks {prefix}{name}. Start from a shipped config.")
    return section(**{name: _checked(fields[name], values[name], prefix + name) for name in fields})


def _checked(field: dataclasses.Field[Any], value: Any, key: str) -> Any:
    kind: Any = field.type
    if dataclasses.is_dataclass(field.type):
        return _narrow(kind, value, f"{key}.")
    if not isinstance(value, (int, float) if kind is float else kind):
        raise UserError(f"{key} must be of type {kind.__name__}, not {value!r}.")
    if "range" in field.metadata:
        low, below = field.metadata["range"]
        if not low <= value < below:
            upper = f" and below {below}" if below < math.inf else ""
            raise UserError(f"{key} must be at least {low}{upper}, not {value}.")
    choices = field.metadata.get("choices")
    if choices and value not in choices:
        raise UserError(f"{key} must be one of {', '.join(choices)}, not {value}.")
    return value
