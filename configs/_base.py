"""Every key, with the HAST paper's values, and the variants that all recipes have."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from hast_jax.recipes.settings import PHASES, Settings


def defaults() -> ConfigDict:
    """The schedules stand here. Every other default stands with its key, in its part."""
    schedules = {
        "supervised": {"epochs": 15, "learning_rate": 1e-3, "decay_every": 10, "decay_rate": 0.5},
        "joint": {"epochs": 0, "learning_rate": 2.5e-4, "decay_every": 7, "decay_rate": 0.25},
        "hast": {"epochs": 10, "learning_rate": 1e-4, "decay_every": 5, "decay_rate": 0.5},
        "dense": {"epochs": 0, "learning_rate": 1e-4, "decay_every": 5, "decay_rate": 0.5},
    }
    return ConfigDict(
        dataclasses.asdict(Settings.from_dict({"data": {}, "model": {}, **schedules}))
    )


def variant_names(variants: str) -> set[str]:
    names = set(filter(None, variants.split(",")))
    for name in names - {"small", "dense"}:
        raise ValueError(f"its variants are small, dense and small,dense, not {name}")
    return names


def with_variants(config: ConfigDict, variants: str, **small: Mapping[str, Any]) -> ConfigDict:
    """Applies `small`, `dense` or `small,dense`. The keywords are the recipe's small schedule."""
    names = variant_names(variants)
    if "small" in names:
        config.model.update(hidden_size=128, mfb_size=256, dropout=0.2, rerank_design="repeats")
        config.supervised.update(epochs=6, learning_rate=3e-3, decay_every=4, decay_rate=0.3)
        config.joint.update(learning_rate=3e-3, decay_every=2, decay_rate=0.3)
        config.hast.update(epochs=min(config.hast.epochs, 1), learning_rate=1e-4)
        config.dense.learning_rate = 1e-3
        config.update(small)
    if "dense" in names:
        for phase in PHASES:
            config[phase].epochs = 5 if phase == "dense" else 0
    return config
