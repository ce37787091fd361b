"""Runs many short texts without their padding, although only the device knows their lengths.

The texts of a row are laid end to end, and cut between texts into chunks of equal width. A loop
takes as many turns as there are chunks, so time follows the tokens and memory stays flat.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from hast_jax.models.layers.loops import sum_of_turns

_search = functools.partial(jnp.searchsorted, side="right", method="scan_unrolled")


class Chunks(NamedTuple):
    """Where each of the W tokens of G chunks comes from."""

    turn: jax.Array  # of the loop
    rows: jax.Array  # [G]
    texts: jax.Array  # [G, W] the text's place in its row
    offsets: jax.Array  # [G, W] the token's place in its text
    real: jax.Array  # [G, W] false in the room that no further text fitted into

    def of_text(self, values: Any) -> Any:
        """Gives each token its text's entry of `values` [B, M, ...]."""
        return jnp.asarray(values)[self.rows[:, None], self.texts]

    def same_text(self) -> jax.Array:
        """Returns a mask [G, W, W]. Padding sees itself, so that no token sees nothing."""
        labels = jnp.where(self.real, self.texts, -1)
        return labels[:, :, None] == labels[:, None]


def sum_over_chunks[Shared](
    function: Callable[[Shared, Chunks], jax.Array],
    shared: Shared,
    lengths: jax.Array,
    width: int,
    at_once: int,
) -> jax.Array:
    """Returns the sum of `function` over all chunks, `at_once` of which go together.

    Args:
        function: it must give zeros for padding, and close over no array.
        shared: the arrays that it reads. Gradients reach the floats among them.
        lengths: [B, M] the lengths of each row's texts, which may be 0 and are at most `width`.
        width, at_once: W and G.
    """

    def term(shared_and_plan: tuple[Shared, _Plan], turn: jax.Array) -> jax.Array:
        shared, plan = shared_and_plan
        return function(shared, _chunks(plan, turn, lengths.shape[1], width, at_once))

    plan = _plan(lengths, width)
    return sum_of_turns(term, (shared, plan), -(-plan.chunk_count // at_once))


class _Plan(NamedTuple):
    starts: jax.Array  # [B * M + 1] the tokens before each text, and then all tokens
    cuts: jax.Array  # the first text of each chunk, and then B * M
    chunk_count: jax.Array


def _plan(lengths: jax.Array, width: int) -> _Plan:
    texts, in_row = lengths.size, lengths.shape[1]
    starts = jnp.cumulative_sum(lengths.ravel(), include_initial=True)
    ends, row_ends = starts[1:], (jnp.arange(texts + 1) // in_row + 1) * in_row
    # A chunk that starts with text i is followed by one that starts with text `following[i]`.
    too_far = jnp.minimum(_search(ends, starts + width), row_ends)
    following = _search(ends, starts[too_far])
    # Squaring that map follows the chain in log(texts) steps, not in one step for each chunk.
    cuts = _search(ends, starts[:1])
    while len(cuts) <= texts:
        cuts, following = jnp.concatenate([cuts, following[cuts]]), following[following]
    return _Plan(starts, cuts, jnp.sum(cuts < texts))


def _chunks(plan: _Plan, turn: jax.Array, in_row: int, width: int, at_once: int) -> Chunks:
    last = len(plan.starts) - 2
    cuts = plan.cuts.at[turn * at_once + jnp.arange(at_once + 1)].get(mode="clip")
    places = plan.starts[cuts[:-1], None] + jnp.arange(width)
    real = places < plan.starts[cuts[1:], None]
    texts = jnp.minimum(_search(plan.starts[1:], places), last)
    offsets = jnp.where(real, places - plan.starts[texts], 0)
    return Chunks(turn, jnp.minimum(cuts[:-1], last) // in_row, texts % in_row, offsets, real)
