"""The LSTM cell, which every kind of plan shares."""

import jax
import jax.numpy as jnp

from hast_jax.models.text.base import ReaderState


def lstm_cell(gates: jax.Array, memory: jax.Array) -> ReaderState:
    """Takes one step, given the summed input and recurrent products [..., 4D]."""
    write, keep, candidate, show = jnp.split(gates, 4, axis=-1)
    memory = jax.nn.sigmoid(keep) * memory + jax.nn.sigmoid(write) * jnp.tanh(candidate)
    return ReaderState(jax.nn.sigmoid(show) * jnp.tanh(memory), memory)
