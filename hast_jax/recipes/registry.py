"""The one registry: every shipped part, by the config key that names it."""

from collections.abc import Mapping
from typing import Any

from hast_jax.errors import UserError, error_context
from hast_jax.models.encoders.base import DialogEncoder
from hast_jax.models.heads.branch_reranker import BranchReranker
from hast_jax.models.heads.reranker import Reranker
from hast_jax.models.language.parts import ChatText
from hast_jax.models.part import Scorer
from hast_jax.models.text.base import TextEncoder
from hast_jax.models.text.lstm.encoder import LstmText
from hast_jax.models.text.pretrained import PretrainedText
from hast_jax.objectives.optimizers import AdamW, Optimizer
from hast_jax.objectives.tampered_terms import Consistency, Margin, Tampered
from hast_jax.objectives.terms import Hast, LossTerm, StageOne
from hast_jax.recipes.own_code import import_class, is_own
from hast_jax.tasks.guesswhat.task import Guesswhat
from hast_jax.tasks.task import Task
from hast_jax.tasks.visdial.losses import StageTwo
from hast_jax.tasks.visdial.task import Visdial

TASKS: dict[str, Task] = {"visdial": Visdial(), "guesswhat": Guesswhat()}
_LOSS_TERMS = {
    "stage_one": StageOne,
    "stage_two": StageTwo,
    "hast": Hast,
    "tampered": Tampered,
    "margin": Margin,
    "consistency": Consistency,
}


def shipped(key: str, dataset: str) -> tuple[type, Mapping[str, type]]:
    """Returns the base class of the parts that the key names, and the shipped ones by name."""
    kinds: dict[str, tuple[type, Mapping[str, type]]] = {
        "text": (TextEncoder, {"lstm": LstmText, "pretrained": PretrainedText, "chat": ChatText}),
        "encoder": (DialogEncoder, TASKS[dataset].encoders),
        "decoder": (Scorer, TASKS[dataset].scorers),
        "reranker": (Reranker, {"synergistic": Reranker, "branches": BranchReranker}),
        "losses": (LossTerm, _LOSS_TERMS),
        "optimizer": (Optimizer, {"adamw": AdamW}),
    }
    return kinds[key.rpartition(".")[2]]


def find_part(key: str, name: str, dataset: str, code_dir: str) -> Any:
    """Returns the class of a shipped name, or of `module:Class`."""
    base, parts = shipped(key, dataset)
    if is_own(name):
        with error_context(f"{key}={name}"):
            return import_class(name, base, code_dir)
    if name not in parts:
        raise UserError(
            f"{key} must be one of {', '.join(parts)} with data.dataset={dataset}, "
            f"or module:Class, not {name}."
        )
    return parts[name]
