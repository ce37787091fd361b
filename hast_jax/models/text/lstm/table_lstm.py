"""A stacked LSTM over a table of sentences.

Each layer is one word behind the layer below it, so that all layers advance in the same kernels.
A table of L words thus takes L + layers - 1 ticks.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from hast_jax.models.layers.arithmetic import Arithmetic
from hast_jax.models.text.base import ReaderState
from hast_jax.models.text.lstm.cell import lstm_cell

_TICKS_AT_ONCE = 7


class Weights(NamedTuple):
    kernels: jax.Array  # [layers, 2D, 4D] for a layer's own state and the one below, if any
    biases: jax.Array  # [layers, 4D] of which the first is not read


def table_lstm(
    arithmetic: Arithmetic,
    inputs: jax.Array,
    weights: Weights,
    start: ReaderState,
    kept: jax.Array | None,
) -> tuple[ReaderState, ...]:
    """Returns each layer's state [L, S, D] after every word.

    Args:
        arithmetic: how to compute.
        inputs: [L, S, 4D] the first layer's input products with its bias.
        weights: the weights of all layers.
        start: [layers, S, D] the states before the first word.
        kept: [ticks, layers - 1, S, D] the factors of dropout between layers.
    """
    words, layers = len(inputs), len(weights.kernels)
    ticks = _all_ticks(
        arithmetic, jnp.pad(inputs, [(0, layers - 1), (0, 0), (0, 0)]), weights, start, kept
    )
    return tuple(
        ReaderState(*(part[layer : layer + words, layer] for part in ticks))
        for layer in range(layers)
    )


def _rows(hidden: jax.Array, kept: jax.Array | None) -> jax.Array:
    """Returns what the kernels multiply. The first layer has no layer below, and gets zeros."""
    if len(hidden) == 1:
        return hidden
    below = hidden[:-1] if kept is None else hidden[:-1] * kept
    return jnp.concatenate([hidden, jnp.pad(below, [(1, 0), (0, 0), (0, 0)])], axis=-1)


def _advance(
    products: jax.Array, before: ReaderState, word: jax.Array, biases: jax.Array, tick: jax.Array
) -> ReaderState:
    layer = jnp.arange(len(biases))[:, None, None]
    after = lstm_cell(products + jnp.where(layer == 0, word, biases[:, None]), before.memory)
    return jax.tree.map(lambda new, old: jnp.where(layer <= tick, new, old), after, before)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _all_ticks(
    arithmetic: Arithmetic,
    inputs: jax.Array,
    weights: Weights,
    start: ReaderState,
    kept: jax.Array | None,
) -> ReaderState:
    """Its gradient is written out, since autodiff would sum the kernels' tick by tick."""
    return _forward(arithmetic, inputs, weights, start, kept)[0]


def _forward(
    arithmetic: Arithmetic,
    inputs: jax.Array,
    weights: Weights,
    start: ReaderState,
    kept: jax.Array | None,
) -> tuple[ReaderState, Any]:
    weights = weights._replace(kernels=arithmetic.as_operand(weights.kernels))

    def go_on(before: ReaderState, own: Any) -> tuple[ReaderState, Any]:
        word, kept, tick = own
        products = jax.vmap(arithmetic.matmul)(_rows(before.hidden, kept), weights.kernels)
        after = _advance(products, before, word, weights.biases, tick)
        return after, (after, products)

    by_tick = inputs, kept, jnp.arange(len(inputs))
    _, (states, products) = lax.scan(
        go_on, start, by_tick, unroll=arithmetic.unrolled(_TICKS_AT_ONCE)
    )
    return states, (by_tick, products, weights, start, states)


def _backward(
    arithmetic: Arithmetic, saved: Any, d_out: ReaderState
) -> tuple[jax.Array, Weights, ReaderState, None]:
    by_tick, products, weights, start, states = saved
    befores = jax.tree.map(lambda one, rest: jnp.concatenate([one[None], rest[:-1]]), start, states)

    def go_back(d_after: ReaderState, own: Any) -> tuple[ReaderState, jax.Array]:
        (word, kept, tick), products, before, d_state = own
        _, advance_vjp = jax.vjp(
            lambda sums, state: _advance(sums, state, word, weights.biases, tick), products, before
        )
        d_products, d_before = advance_vjp(jax.tree.map(jnp.add, d_after, d_state))
        _, rows_vjp = jax.vjp(lambda hidden: _rows(hidden, kept), before.hidden)
        [d_hidden] = rows_vjp(jax.vmap(arithmetic.matmul)(d_products, weights.kernels.mT))
        return d_before._replace(hidden=d_before.hidden + d_hidden), d_products

    d_end, steps = jax.tree.map(jnp.zeros_like, start), (by_tick, products, befores, d_out)
    d_start, d_products = lax.scan(
        go_back, d_end, steps, reverse=True, unroll=arithmetic.unrolled(_TICKS_AT_ONCE)
    )
    rows, d_rows = (
        part.swapaxes(0, 1).reshape(part.shape[1], -1, part.shape[-1])
        for part in (jax.vmap(_rows)(befores.hidden, by_tick[1]), d_products)
    )
    d_weights = Weights(
        jax.vmap(arithmetic.matmul)(rows.mT, d_rows), d_rows.sum(axis=1).at[0].set(0)
    )
    return d_products[:, 0], d_weights, d_start, None


_all_ticks.defvjp(_forward, _backward)
