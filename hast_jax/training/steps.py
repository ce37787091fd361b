"""One training step."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from hast_jax.core import parallel
from hast_jax.core.padding import NONE
from hast_jax.data.batch import Batch
from hast_jax.models.network import Network, Params
from hast_jax.objectives.forward import StepKeys
from hast_jax.objectives.optimizers import Optimizer
from hast_jax.objectives.terms import Objective, round_losses
from hast_jax.runs.checkpoints import TrainState

Means = dict[str, jax.Array]


class StepInputs(NamedTuple):
    """The seed and the step's number decide its dropout, so no key is ever saved."""

    seed: np.uint32
    step: np.uint32
    learning_rate: np.float32
    frozen: Any = None  # As an input, the model's `frozen` is no constant of the compiled step.

    @classmethod
    def of(cls, seed: int, step: int, learning_rate: float, frozen: Any = None) -> StepInputs:
        return cls(np.uint32(seed), np.uint32(step), np.float32(learning_rate), frozen)


def fresh_state(params: Params, optimizer: Optimizer) -> TrainState:
    return TrainState(params, jax.jit(optimizer(jnp.zeros(())).init)(params))


def mean_gradients(
    model: Network, params: Params, batch: Batch, key: jax.Array, objective: Objective
) -> tuple[Params, Means]:
    """Returns the gradient of the loss, and `round_losses`, as means over all devices' real rounds.

    The batch has a leading axis of parts, which go in turn so that they share their memory.
    """
    rounds, parts = parallel.total(jnp.sum(batch.targets != NONE)), len(batch.targets)
    dropout, sampling = jax.random.split(key)
    dropouts = jax.random.split(parallel.own_key(dropout), parts)

    def loss(params: Params, part: Batch, dropout: jax.Array) -> tuple[jax.Array, Means]:
        values = round_losses(model, params, part, StepKeys(dropout, sampling), objective)
        shares = {name: value.sum() / rounds for name, value in values.items()}
        return shares["loss"], shares

    def gradients(index: jax.Array | int) -> tuple[Params, Means]:
        part = jax.tree.map(lambda leaf: leaf[index], batch)
        return jax.grad(loss, has_aux=True)(params, part, dropouts[index])

    if parts == 1:
        return parallel.total(gradients(0))
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(gradients, 0))
    sums = jax.lax.fori_loop(0, parts, lambda i, sums: optax.tree.add(sums, gradients(i)), zeros)
    return parallel.total(sums)


def make_train_step(
    model: Network, objective: Objective, optimizer: Optimizer
) -> parallel.MappedUpdate:
    """Returns a function from a state, `StepInputs` and a batch to the next state and `Means`."""

    def train_step(state: TrainState, inputs: StepInputs, batch: Batch) -> tuple[TrainState, Means]:
        key = jax.random.fold_in(jax.random.key(inputs.seed), inputs.step)
        whole = model.clone(frozen=inputs.frozen) if inputs.frozen else model
        gradients, means = mean_gradients(whole, state.params, batch, key, objective)
        transformation = optimizer(jnp.asarray(inputs.learning_rate))
        updates, moments = transformation.update(gradients, state.optimizer, state.params)
        return TrainState(optax.apply_updates(state.params, updates), moments), means

    return parallel.MappedUpdate(train_step)
