"""A loss term that wants the true answer ahead of the best wrong one by a margin."""

import dataclasses

import jax
import jax.numpy as jnp

from hast_jax.objectives.terms import LossTerm


@dataclasses.dataclass(frozen=True)
class Margin(LossTerm):
    margin: float = 1.0  # This field is a key of each phase that names the term.

    def __call__(self, forward):
        scores = forward.scores  # [dialogs, rounds, options], -inf where there is no option
        is_true = jnp.arange(scores.shape[-1]) == forward.targets[..., None]
        true = jnp.sum(scores, axis=-1, where=is_true)
        best_wrong = jnp.where(is_true, -jnp.inf, scores).max(axis=-1)
        return jax.nn.relu(self.margin + best_wrong - true)
