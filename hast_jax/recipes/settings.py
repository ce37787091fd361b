"""A config narrowed to typed, checked values. `docs/configuration.md` explains each key."""

import dataclasses
import difflib
import math
from collections.abc import Iterator, Mapping
from typing import Any

from hast_jax.errors import UserError

PHASES = ("supervised", "joint", "hast", "dense")
VERSIONS = ("1.0", "0.9", "own")
STATUSES = ("success", "failure", "incomplete")
ENCODERS = {
    "visdial": ("hacan", "mfb", "hciae", "late_fusion"),
    "guesswhat": ("hacan", "lstm", "hred"),
}


def _at_least(low: float, below: float = math.inf) -> Any:
    return dataclasses.field(metadata={"range": (low, below)})


def _one_of(*choices: str) -> Any:
    return dataclasses.field(metadata={"choices": choices})


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataSettings:
    dataset: str = _one_of(*ENCODERS)
    source_dir: str
    data_dir: str
    features: str
    version: str = _one_of("auto", *VERSIONS)
    statuses: str
    skip_missing_images: bool
    glove: str
    generated_dialogs: int = _at_least(0)
    train_on_val: float = _at_least(0)
    min_word_count: int = _at_least(1)
    caption_length: int = _at_least(1)
    question_length: int = _at_least(1)
    answer_length: int = _at_least(1)

    @property
    def has_features(self) -> bool:
        return self.features.lower() != "none"

    def length_of(self, pool: str) -> int:
        """The cap on "captions", "questions" or "answers"."""
        return getattr(self, f"{pool.removesuffix('s')}_length")

    @property
    def games(self) -> bool:
        return self.dataset == "guesswhat"

    @property
    def kept_statuses(self) -> list[str]:
        return [status.strip() for status in self.statuses.split(",")]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelSettings:
    encoder: str
    decoder: str = _one_of("discriminative", "generative")
    hidden_size: int = _at_least(1)
    embedding_size: int = _at_least(1)
    category_size: int = _at_least(1)
    lstm_layers: int = _at_least(1)
    dropout: float = _at_least(0, below=1)
    co_attention: bool
    history_gate: bool
    eca_heads: int = _at_least(0)
    blocks: int = _at_least(1)
    share_blocks: bool
    mfb_size: int = _at_least(1)
    mfb_factors: int = _at_least(1)
    candidate_layers: int = _at_least(1)
    candidate_pooling: str = _one_of("attention", "last_state")
    answer_markers: bool
    temperature: float = _at_least(0.001)
    reranker: bool
    rerank_top: int = _at_least(2)
    rerank_pool: int = _at_least(1)
    sentence_layout: str = _one_of("auto", "tree", "dense")
    step_shape: str = _one_of("auto", "narrow", "wide")
    precision: str = _one_of("auto", "float32", "bfloat16")

    @property
    def generative(self) -> bool:
        return self.decoder == "generative"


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
    control: str = _one_of("none", "no_advantage", "placebo")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    seed: int = _at_least(0, below=2**32)
    batch_size: int = _at_least(1)
    eval_batch_size: int = _at_least(1)
    accumulation_steps: int = _at_least(1)
    adam_beta2: float = _at_least(0, below=1)
    init_from: str
    init_phase: str
    max_steps: int = _at_least(0)
    log_every: int = _at_least(1)
    checkpoint_every: int = _at_least(1)
    profile_steps: int = _at_least(0)
    data: DataSettings
    model: ModelSettings
    supervised: PhaseSettings
    joint: PhaseSettings
    hast: HastSettings
    dense: PhaseSettings

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Settings:
        settings = _narrow(cls, values, prefix="")
        for reason in _conflicts(settings):
            raise UserError(reason)
        return settings


def _conflicts(settings: Settings) -> Iterator[str]:
    model = settings.model
    phases = [name for name in PHASES if getattr(settings, name).epochs]
    if not phases:
        yield "Every phase has 0 epochs, so there is nothing to train."
    encoders = ENCODERS[settings.data.dataset]
    if model.encoder not in encoders:
        yield (
            f"model.encoder must be one of {', '.join(encoders)} with "
            f"data.dataset={settings.data.dataset}, not {model.encoder}."
        )
    if settings.data.games and (model.generative or model.reranker or "dense" in phases):
        yield "A guesser ranks objects, so it has no generative decoder, re-ranker or dense labels."
    if not set(settings.data.kept_statuses) <= set(STATUSES):
        yield f"data.statuses lists some of {','.join(STATUSES)}, not {settings.data.statuses}."
    if settings.accumulation_steps > settings.batch_size:
        yield "accumulation_steps divides a batch, so it cannot exceed batch_size."
    if model.generative and "hast" in phases:
        yield (
            "HAST does not work with the generative decoder, since every rollout would score all "
            "candidates word by word. Set hast.epochs=0, or model.decoder=discriminative."
        )
    if model.generative and "dense" in phases and not model.reranker:
        yield (
            "Dense labels need a softmax over candidates, which the generative decoder is not "
            "trained with. Fine-tune a model with model.reranker=True."
        )
    if model.reranker and phases == ["supervised"]:
        yield "No phase would train the re-ranker. Set joint.epochs, or model.reranker=False."
    if phases == ["dense"] and not settings.init_from:
        yield "Phase dense fine-tunes a trained model. Set init_from to its run folder."
    if settings.init_phase and not settings.init_from:
        yield "init_phase names a phase of the run init_from, which is not set."
    if model.rerank_pool < model.rerank_top - 1:
        yield (
            f"model.rerank_top={model.rerank_top} needs {model.rerank_top - 1} wrong answers, "
            f"but model.rerank_pool is {model.rerank_pool}."
        )
    if settings.data.train_on_val > 1:
        yield f"data.train_on_val is a share, at most 1, not {settings.data.train_on_val}."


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


def _narrow[Section](section: type[Section], values: Mapping[str, Any], prefix: str) -> Section:
    if not isinstance(values, Mapping):
        name = f"config.{prefix}".removesuffix(".")
        raise UserError(f"{name} must be a ConfigDict of settings, not {values!r:.40}.")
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
