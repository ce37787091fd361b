"""A config narrowed to typed, checked values. `docs/configuration.md` explains each key."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from hast_jax.core.keys import as_key_value, at_least, narrow, one_of, require_one_of, with_keys
from hast_jax.data.settings import DataSettings
from hast_jax.errors import UserError, error_context
from hast_jax.objectives.optimizers import AdamW
from hast_jax.objectives.terms import Hast
from hast_jax.recipes.own_code import is_own
from hast_jax.recipes.registry import TASKS, find_part, shipped
from hast_jax.tasks.task import Task

_LOSSES = {
    "supervised": "stage_one",
    "joint": "stage_one + stage_two",
    "hast": "hast + stage_two",
    "dense": "stage_one + stage_two",
}
PHASES = tuple(_LOSSES)
MODEL_PARTS = ("text", "encoder", "decoder")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """Names the parts. A config's section also has the keys of each part."""

    text: str = "lstm"
    encoder: str = "hacan"
    decoder: str = "discriminative"
    reranker: bool = False
    pretrained: str = ""
    step_shape: str = one_of("auto", "narrow", "wide")
    precision: str = one_of("auto", "float32", "bfloat16")

    if TYPE_CHECKING:

        def __getattr__(self, key: str) -> Any: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class PhaseSettings:
    """A config's section also has the keys of the loss terms and of the optimiser."""

    epochs: int = at_least(0)
    learning_rate: float = at_least(0)
    decay_every: int = at_least(1)
    decay_rate: float = at_least(0)
    losses: str
    optimizer: str = "adamw"
    warmup_steps: int = at_least(0, default=0)
    linear_decay: bool = False
    clip_norm: float = at_least(0, default=0.0)
    frozen: str = ""
    group_rates: str = ""
    own_history: float = at_least(0, default=0.0)

    @property
    def terms(self) -> list[tuple[float, str]]:
        """Returns the weight and name of each term in a sum such as `a + 0.1 * b`."""
        terms = (term.rpartition("*") for term in re.split(r"(?<![\d.]e)\+", self.losses))
        return [(_factor(weight or "1", "losses"), name.strip()) for weight, _, name in terms]

    @property
    def factors(self) -> dict[str, float]:
        """Returns what each named group's rate is multiplied by."""
        rates = (own.partition("=") for own in self.group_rates.split(",") if own.strip())
        factors = {group.strip(): _factor(rate, "group_rates") for group, _, rate in rates}
        return factors | dict.fromkeys(self.frozen.replace(",", " ").split(), 0.0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    seed: int = at_least(0, below=2**32, default=0)
    batch_size: int = at_least(1, default=32)
    eval_batch_size: int = at_least(1, default=128)
    accumulation_steps: int = at_least(1, default=1)
    adam_beta2: float = at_least(0, below=1, default=0.999)
    init_from: str = ""
    init_phase: str = ""
    code_dir: str = ""
    max_steps: int = at_least(0, default=0)
    log_every: int = at_least(1, default=50)
    checkpoint_every: int = at_least(1, default=1000)
    profile_steps: int = at_least(0, default=0)
    data: DataSettings
    model: ModelSettings
    supervised: PhaseSettings
    joint: PhaseSettings
    hast: PhaseSettings
    dense: PhaseSettings

    @classmethod
    def from_dict(
        cls, values: Mapping[str, Any], stored: bool = False, swapped: Collection[str] = ()
    ) -> Settings:
        """Checks the values. A missing key takes its default.

        Args:
            values: the config.
            stored: whether to keep the keys of own parts as they are, which imports nothing.
            swapped: the sections that may still hold the keys of a part that they named before.
        """
        values = dict(values)
        for phase in (phase for phase in PHASES if isinstance(values.get(phase), Mapping)):
            values[phase] = {"losses": _LOSSES[phase], **values[phase]}
        names = narrow(cls, values)
        require_one_of(TASKS, names.data.dataset, "data.dataset")
        sections: dict[str, Any] = {"data": narrow(names.task.data, values["data"], "data.")}
        for section in ("model", *PHASES):
            own, named = values[section], names.part_names(section)
            kept = [pair for pair in named if stored and is_own(pair[1])]
            parts = _always_in(section) + [names.part(*pair) for pair in named if pair not in kept]
            parts += [_stored_keys(own)] if kept else []
            kind = with_keys(ModelSettings if section == "model" else PhaseSettings, *parts)
            sections[section] = narrow(kind, own, f"{section}.", partly=section in swapped)
        return dataclasses.replace(names, **sections)

    @property
    def task(self) -> Task:
        return TASKS[self.data.dataset]

    def part(self, key: str, name: str) -> Any:
        return find_part(key, name, self.data.dataset, self.code_dir)

    def part_names(self, section: str) -> list[tuple[str, str]]:
        """Returns each key of the section that names a part, with that name."""
        own = getattr(self, section)
        if section == "model":
            return [(f"model.{key}", getattr(own, key)) for key in MODEL_PARTS]
        with error_context(section):
            terms = [(f"{section}.losses", name) for _, name in own.terms]
        return [*terms, (f"{section}.optimizer", own.optimizer)]

    @property
    def own_parts(self) -> list[tuple[str, str]]:
        named = (pair for section in ("model", *PHASES) for pair in self.part_names(section))
        return [(key, name) for key, name in named if is_own(name)]

    def reranks(self, phase: str) -> bool:
        """Tells whether that phase trains the re-ranker, so that its checkpoints have one."""
        names = [name for _, name in getattr(self, phase).terms]
        return self.model.reranker and "stage_two" in names


def _always_in(section: str) -> list[type]:
    """Every config has the keys of these parts, so that one override can swap a part."""
    if section != "model":
        return [AdamW, Hast] if section == "hast" else [AdamW]
    kinds = (shipped(key, dataset)[1] for dataset in TASKS for key in (*MODEL_PARTS, "reranker"))
    return [part for parts in kinds for part in parts.values()]


def _stored_keys(values: Mapping[str, Any]) -> type:
    fields = [(key, type(as_key_value(value))) for key, value in values.items()]
    return dataclasses.make_dataclass("Stored", fields)


def _factor(text: str, key: str) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(float(text)):
            return float(text)
    example = "stage_one + 0.5 * stage_two" if key == "losses" else "embeddings=0.1, encoder=2"
    raise UserError(f'{key} has "{text.strip()}" in place of a number. Write it as in "{example}".')
