"""Loops with a number of turns that only the device knows, and their gradients.

Autodiff cannot reverse such a loop, so the gradient computes each turn again. XLA drops that work
where a turn is linear. A loop's function gets its arrays as `shared`, and must close over none.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def sum_of_turns[Shared](
    term: Callable[[Shared, jax.Array], jax.Array], shared: Shared, turns: jax.Array
) -> jax.Array:
    """Returns the sum of `term(shared, turn)`. Gradients reach the floats among `shared`."""
    return _sum(term, *_floats_and_others(shared), turns)


def map_rows[Shared](
    function: Callable[[Shared, Any], Any],
    shared: Shared,
    rows: Any,
    chunks: jax.Array,
    turns: jax.Array | None,
) -> Any:
    """Applies `function(shared, rows)` to the rows [N, ...] that `chunks[:turns]` name.

    The results [N, ...] are 0 in all other rows. A place of `chunks` [C, W] that is N or more is
    padding, for which the function gets zeros. Without `turns`, the loop has a fixed length.
    """
    return _map(function, *_floats_and_others((shared, rows)), chunks, turns)


def chunks_of(wanted: jax.Array, width: int) -> tuple[jax.Array, jax.Array]:
    """Returns the `chunks` and `turns` with which `map_rows` visits the `wanted` rows [N]."""
    rows = len(wanted)
    places = jnp.flatnonzero(wanted, size=rows + -rows % width, fill_value=rows)
    return places.reshape(-1, width), -(-wanted.sum() // width)


def _floats_and_others(tree: Any) -> tuple[Any, Any]:
    """Returns two trees like `tree`, each of which has None for the other's leaves."""

    def only(floats: bool) -> Any:
        return jax.tree.map(
            lambda leaf: leaf if jnp.issubdtype(leaf.dtype, jnp.floating) == floats else None, tree
        )

    return only(True), only(False)


def _merged(floats: Any, others: Any) -> Any:
    return jax.tree.map(
        lambda own, other: other if own is None else own,
        floats,
        others,
        is_leaf=lambda leaf: leaf is None,
    )


def _total(term: Callable[[jax.Array], Any], turns: jax.Array) -> Any:
    term = jax.jit(term)  # It is then traced once, for the shapes and the loop alike.
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, turns))
    return lax.fori_loop(0, turns, lambda i, sums: jax.tree.map(jnp.add, sums, term(i)), zeros)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _sum(term: Any, floats: Any, others: Any, turns: jax.Array) -> jax.Array:
    return _total(functools.partial(term, _merged(floats, others)), turns)


def _sum_backward(term: Any, saved: Any, d_sum: jax.Array) -> Any:
    floats, others, turns = saved

    def gradient(turn: jax.Array) -> Any:
        return jax.vjp(lambda own: term(_merged(own, others), turn), floats)[1](d_sum)[0]

    return _total(gradient, turns), None, None


def _read(rows: Any, chunk: jax.Array) -> Any:
    return jax.tree.map(lambda own: jnp.asarray(own).at[chunk].get(mode="fill", fill_value=0), rows)


def _write(rows: Any, chunk: jax.Array, values: Any) -> Any:
    return jax.tree.map(lambda own, new: own.at[chunk].set(new, mode="drop"), rows, values)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _map(function: Any, floats: Any, others: Any, chunks: jax.Array, turns: Any) -> Any:
    shared, rows = _merged(floats, others)
    count = len(jax.tree.leaves(rows)[0])
    of_chunk = jax.jit(lambda chunk: function(shared, _read(rows, chunk)))

    def turn(index: jax.Array, results: Any) -> Any:
        return _write(results, chunks[index], of_chunk(chunks[index]))

    shapes = jax.eval_shape(of_chunk, chunks[0])
    zeros = jax.tree.map(lambda own: jnp.zeros((count, *own.shape[1:]), own.dtype), shapes)
    return lax.fori_loop(0, len(chunks) if turns is None else turns, turn, zeros)


def _map_backward(function: Any, saved: Any, d_results: Any) -> Any:
    floats, others, chunks, turns = saved

    def turn(index: jax.Array, sums: Any) -> Any:
        chunk = chunks[index]
        fixed = others[0], _read(others[1], chunk)
        _, pull_back = jax.vjp(
            lambda *own: function(*_merged(own, fixed)), floats[0], _read(floats[1], chunk)
        )
        d_shared, d_rows = pull_back(_read(d_results, chunk))
        return jax.tree.map(jnp.add, sums[0], d_shared), _write(sums[1], chunk, d_rows)

    zeros = jax.tree.map(jnp.zeros_like, floats)
    return lax.fori_loop(0, len(chunks) if turns is None else turns, turn, zeros), None, None, None


_sum.defvjp(lambda term, *rest: (_sum(term, *rest), rest), _sum_backward)
_map.defvjp(lambda function, *rest: (_map(function, *rest), rest), _map_backward)
