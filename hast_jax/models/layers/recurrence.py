"""A scan whose gradient suits wide steps."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from hast_jax.models.layers.arithmetic import Arithmetic

_TURNS_AT_ONCE = 10
Turn = Callable[[Any, Any, Any], tuple[Any, Any]]  # (shared, carry, item) to (carry, output)


def scan_turns(turn: Turn, arithmetic: Arithmetic, shared: Any, start: Any, items: Any) -> Any:
    """Returns the outputs of all turns, stacked. Every turn gets the same `shared`."""
    return (_with_wide_gradient if arithmetic.wide else _scan)(
        turn, arithmetic, shared, start, items
    )


def unless_padding(turn: Turn, is_padding: Callable[[Any], jax.Array]) -> Turn:
    """Returns a turn that skips the items which are padding, and gives zeros for them."""

    def skipping(shared: Any, carry: Any, item: Any) -> tuple[Any, Any]:
        def skip() -> tuple[Any, Any]:
            return carry, jax.tree.map(jnp.zeros_like, jax.eval_shape(turn, shared, carry, item)[1])

        return lax.cond(is_padding(item), skip, lambda: turn(shared, carry, item))

    return skipping


def _scan(turn: Turn, arithmetic: Arithmetic, shared: Any, start: Any, items: Any) -> Any:
    unroll = arithmetic.unrolled(_TURNS_AT_ONCE)
    return lax.scan(functools.partial(turn, shared), start, items, unroll=unroll)[1]


# Only the gradient of the carry must go back turn by turn. Once that is known, the gradients of
# all that the turns share come from one wide pass, which spares the loop most of its kernels.
_with_wide_gradient = jax.custom_vjp(_scan, nondiff_argnums=(0, 1))


def _forward(
    turn: Turn, arithmetic: Arithmetic, shared: Any, start: Any, items: Any
) -> tuple[Any, Any]:
    def nudged(shared: Any, before: Any, own: tuple[Any, Any]) -> tuple[Any, Any]:
        """The gradient of a nudge of zero is that of the carry after its turn."""
        item, nudge = own
        after, output = turn(shared, before, item)
        return jax.tree.map(jnp.add, after, nudge), (output, before)

    def all_turns(start: Any, nudges: Any) -> tuple[Any, Any]:
        return _scan(nudged, arithmetic, shared, start, (items, nudges))

    turns = len(jax.tree.leaves(items)[0])
    zeros = jax.tree.map(lambda part: jnp.zeros((turns, *part.shape), part.dtype), start)
    outputs, back_to_carries, carries = jax.vjp(all_turns, start, zeros, has_aux=True)
    return outputs, (back_to_carries, shared, carries, items)


def _backward(turn: Turn, _: Arithmetic, saved: Any, d_outputs: Any) -> tuple[Any, Any, Any]:
    back_to_carries, shared, carries, items = saved
    d_start, d_afters = back_to_carries(d_outputs)
    pull_back = jax.vjp(jax.vmap(turn, (None, 0, 0)), shared, carries, items)[1]
    d_shared, _, d_items = pull_back((d_afters, d_outputs))
    return d_shared, d_start, d_items


_with_wide_gradient.defvjp(_forward, _backward)
