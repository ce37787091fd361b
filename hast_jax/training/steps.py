"""One training step."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from hast_jax.data.batch import NONE, Batch
from hast_jax.models.ranker import Params, Ranker
from hast_jax.settings import HastSettings
from hast_jax.training import parallel
from hast_jax.training.objectives import round_losses

Means = dict[str, jax.Array]

# The learning rate is an argument of the step, so that no schedule is compiled in.
_ADAM = optax.scale_by_adam()


class TrainState(NamedTuple):
    params: Params
    optimizer: optax.OptState


class StepInputs(NamedTuple):
    """The seed and the step's number decide its dropout, so no key is ever saved."""

    seed: np.uint32
    step: np.uint32
    learning_rate: np.float32


@jax.jit
def fresh_state(params: Params) -> TrainState:
    return TrainState(params, _ADAM.init(params))


def mean_gradients(
    model: Ranker, params: Params, batch: Batch, key: jax.Array, hast: HastSettings | None
) -> tuple[Params, Means]:
    """The gradient of the loss, and `round_losses`, as means over all devices' real rounds."""
    rounds = parallel.total(jnp.sum(batch.targets != NONE))

    def loss(params: Params) -> tuple[jax.Array, Means]:
        values = round_losses(model, params, batch, parallel.own_key(key), hast)
        shares = {name: value.sum() / rounds for name, value in values.items()}
        return shares["loss"], shares

    return parallel.total(jax.grad(loss, has_aux=True)(params))


def make_train_step(
    model: Ranker, hast: HastSettings | None
) -> Callable[[TrainState, StepInputs, Batch], tuple[TrainState, Means]]:
    def train_step(state: TrainState, inputs: StepInputs, batch: Batch) -> tuple[TrainState, Means]:
        key = jax.random.fold_in(jax.random.key(inputs.seed), inputs.step)
        gradients, means = mean_gradients(model, state.params, batch, key, hast)
        directions, optimizer = _ADAM.update(gradients, state.optimizer)
        params = optax.tree.add_scale(state.params, -inputs.learning_rate, directions)
        return TrainState(params, optimizer), means

    return parallel.map_update(train_step)
