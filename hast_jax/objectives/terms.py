"""Loss terms, and the weighted sum of them that a phase minimises."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from hast_jax.core.keys import at_least, one_of
from hast_jax.core.padding import NONE
from hast_jax.data.batch import Batch, BatchLayout
from hast_jax.errors import UserError
from hast_jax.models.network import Network, Params
from hast_jax.objectives.forward import Forward, Later, StepKeys


@dataclasses.dataclass(frozen=True, kw_only=True)
class LossTerm:
    """A subclass is a dataclass, and its fields are config keys of the phase that names it."""

    uses_rollouts: ClassVar[bool] = False
    uses_reranker: ClassVar[bool] = False

    def __call__(self, forward: Forward) -> jax.Array:
        """Returns each round's loss [B, T]. Rounds that are padding do not count."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, kw_only=True)
class StageOne(LossTerm):
    def __call__(self, forward: Forward) -> jax.Array:
        return forward.stage_one_loss


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hast(LossTerm):
    """The HAST paper's Eq. 11-12, whose two terms are both multiples of stage one's loss."""

    uses_rollouts: ClassVar[bool] = True
    top_k: int = at_least(1, default=5)
    renormalize: bool = False
    alpha: float = at_least(0, default=1.0)
    control: str = one_of("none", "no_advantage", "placebo")

    def __call__(self, forward: Forward) -> jax.Array:
        advantage = jnp.zeros(forward.targets.shape)
        if self.control != "no_advantage":
            choice = self.top_k, self.renormalize, self.control == "placebo"
            rollouts = forward.rollouts(Later.reciprocal_rank, *choice)
            advantage = forward.by_round(rollouts.advantages())
        forward.logged |= {"stage_one_loss": forward.stage_one_loss, "advantage": advantage}
        return (self.alpha + advantage) * forward.stage_one_loss


Objective = Sequence[tuple[float, LossTerm]]  # Each term comes with its weight.


def training_layout(model: Network, objective: Objective, **options: Any) -> BatchLayout:
    rerank = any(term.uses_reranker for _, term in objective)
    rollouts = any(term.uses_rollouts for _, term in objective)
    return model.layout(training=True, rerank=rerank, rollouts=rollouts, **options)


def round_losses(
    model: Network, params: Params, batch: Batch, keys: StepKeys, objective: Objective
) -> dict[str, jax.Array]:
    """Returns each round's `loss` [B, T], with what its terms log and each of several terms."""
    forward: Forward = model.forward(model, params, batch, keys)
    total, shape = jnp.zeros(()), forward.targets.shape
    for weight, term in objective:
        name, losses = type(term).__name__, term(forward)
        if jnp.shape(losses) != shape:
            raise UserError(
                f"{name} must return a loss for each round, {shape}, not {jnp.shape(losses)}."
            )
        total += weight * losses
        if len(objective) > 1:
            forward.logged[re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower() + "_loss"] = losses
    values = {**forward.logged, "loss": total}
    return {name: jnp.where(forward.targets == NONE, 0.0, own) for name, own in values.items()}
