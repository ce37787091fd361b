"""The LSTM cell, which every kind of plan shares."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from hast_jax.models.text.lstm.plan import Array


class LstmState(NamedTuple):
    hidden: jax.Array
    memory: jax.Array


States = tuple[LstmState, ...]  # one for each layer


def lstm_cell(gates: jax.Array, memory: jax.Array) -> LstmState:
    """One step, from the summed input and recurrent products [..., 4D]."""
    write, keep, candidate, show = jnp.split(gates, 4, axis=-1)
    memory = jax.nn.sigmoid(keep) * memory + jax.nn.sigmoid(write) * jnp.tanh(candidate)
    return LstmState(jax.nn.sigmoid(show) * jnp.tanh(memory), memory)


def take_rows(rows: jax.Array, index: Array) -> jax.Array:
    """`rows[index]` without the bounds checks that a plan has no need of."""
    return jnp.asarray(rows).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
