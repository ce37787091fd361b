"""Visual dialog in JAX: HACAN, History-Advantage Sequence Training and the Synergistic Network.

Shapes in comments and docstrings name their axes by this legend:

    B  dialogs            T  rounds            N  candidate answers of a round
    K  rollout lanes      L  words             S  sentences
    R  image regions      F  feature width     D  hidden width
    V  vocabulary         E  embedding width   W  beams
    I  attended items     J  guidances         k, l  MFB's factors and width
"""

import importlib
from typing import TYPE_CHECKING, Any

from hast_jax import errors

__all__ = [
    "Experiment",
    "OwnAnswer",
    "configure",
    "errors",
    "evaluate",
    "export",
    "load",
    "load_pretrained",
    "train",
]
_MODULES = {
    "Experiment": "api.experiments",
    "OwnAnswer": "api.conversation",
    "configure": "core.runtime",
    "evaluate": "api.evaluation",
    "export": "api.exporting",
    "load": "api.model",
    "load_pretrained": "api.pretrained_model",
    "train": "api.training",
}

if TYPE_CHECKING:
    from hast_jax.api.conversation import OwnAnswer
    from hast_jax.api.evaluation import evaluate
    from hast_jax.api.experiments import Experiment
    from hast_jax.api.exporting import export
    from hast_jax.api.model import load
    from hast_jax.api.pretrained_model import load_pretrained
    from hast_jax.api.training import train
    from hast_jax.core.runtime import configure


def __getattr__(name: str) -> Any:
    """Imports the API when it is first used, so that `--help` and `score` start without JAX."""
    if name not in _MODULES:
        raise AttributeError(f"module 'hast_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"hast_jax.{_MODULES[name]}"), name)
