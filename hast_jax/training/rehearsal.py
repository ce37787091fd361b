"""Tries a phase's parts on shapes alone, so that none fails after hours of earlier phases."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from hast_jax.data.batching import make_batch
from hast_jax.errors import UserError
from hast_jax.models.network import Network, Params
from hast_jax.objectives.forward import StepKeys
from hast_jax.objectives.terms import round_losses
from hast_jax.recipes.settings import Settings
from hast_jax.training.phases import Phase
from hast_jax.training.steps import fresh_state


def rehearse(settings: Settings, model: Network, phase: Phase, params: Params) -> None:
    jax.eval_shape(functools.partial(fresh_state, optimizer=phase.optimizer), params)
    if not settings.own_parts:
        return
    batch = make_batch(phase.split, [0], 1, phase.layout(model))
    keys = StepKeys(*jax.random.split(jax.random.key(0)))
    jax.eval_shape(lambda own: round_losses(model, own, batch, keys, phase.objective), params)

    like = {"weights": jnp.ones((2, 2))}
    states = (phase.optimizer.inner(jnp.asarray(rate)).init(like) for rate in (0.0, 1.0))
    if not jax.tree.all(jax.tree.map(np.array_equal, *states)):
        raise UserError(
            "The optimiser keeps the learning rate in its state, as inject_hyperparams does, so "
            "it would not follow the schedule. Pass the rate to it directly."
        )
