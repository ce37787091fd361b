"""Looks up an LSTM's states, which it keeps once for each distinct prefix."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from hast_jax.core.padding import Array
from hast_jax.models.layers.arithmetic import take_rows
from hast_jax.models.layers.attention import masked_softmax
from hast_jax.models.text.base import Reading, States
from hast_jax.models.text.lstm.plan import Plan

# The logits over the vocabulary exist for this many prefixes at a time.
NODES_PER_CHUNK = 512
NODES_PER_WIDE_CHUNK = 16384


class LstmReading(Reading):
    def __init__(self, states: States, plan: Plan, positions: Array | None, wide: bool) -> None:
        """Takes each layer's states [rows, D], where `plan.paths` says which row is which."""
        self.sentences = self._plan = plan
        self._states, self._outputs, self._positions = states, states[-1].hidden, positions
        self._chunk = NODES_PER_WIDE_CHUNK if wide else NODES_PER_CHUNK

    def after(self, words: jax.Array) -> States:
        rows = jnp.take_along_axis(self._plan.paths, jnp.maximum(words - 1, 0)[..., None], axis=-1)
        return jax.tree.map(lambda nodes: take_rows(nodes, rows[..., 0]), self._states)

    def each_word(
        self, function: Callable[[jax.Array], jax.Array] = jnp.asarray, rounds_first: bool = False
    ) -> jax.Array:
        paths = jnp.swapaxes(self._plan.paths, 0, 1) if rounds_first else self._plan.paths
        return take_rows(function(self._outputs), paths)

    def pooled(self, logit: Callable[[jax.Array], jax.Array]) -> jax.Array:
        assert self._positions is not None, "Only what `pack_answers` packed can be pooled."
        paths = jnp.asarray(self._plan.paths)
        weights = masked_softmax(self.each_word(logit), self._plan.mask)
        # Most of `paths` is padding, so the sum goes over the words that exist.
        sentence, word = jnp.divmod(self._positions, paths.shape[1])
        weight = weights.at[sentence, word].get(mode="fill", fill_value=0)
        outputs = take_rows(self._outputs, paths.at[sentence, word].get(mode="clip"))
        return jax.ops.segment_sum(
            weight[:, None] * outputs, sentence, len(paths), indices_are_sorted=True
        )

    def log_likelihoods(
        self, predict: Callable[..., Any], log_probability: Callable[..., jax.Array], train: bool
    ) -> jax.Array:
        plan, (parents, used) = self._plan, self._plan.parent_rows()
        rounds = jnp.arange(math.prod(plan.paths.shape[:2])).reshape(*plan.paths.shape[:2], 1, 1)
        round_of = jnp.zeros(len(self._outputs), int).at[plan.paths].max(rounds)
        # Skipping the plan's padding pays only where there is no gradient to keep inputs for.
        rows, used = (self._outputs[:parents], round_of[:parents]), None if train else used
        predicted = _in_chunks(predict, self._chunk, *rows, used=used)

        def of_node(word: jax.Array, parent: jax.Array) -> jax.Array:
            return log_probability(
                jax.tree.map(lambda own: take_rows(own, parent), predicted), word
            )

        by_word = take_rows(_in_chunks(of_node, self._chunk, *plan.nodes()), plan.paths[..., 1:])
        return jnp.sum(by_word, axis=-1, where=plan.mask[..., 1:])


def _in_chunks(
    function: Callable[..., Any], size: int, *arrays: jax.Array, used: Array | None = None
) -> Any:
    """Computes `function(*arrays)` in chunks, as far as row `used`. Results have spare rows."""
    size = min(size, len(arrays[0]))
    chunks = [
        jnp.pad(rows, [(0, -len(rows) % size)] + [(0, 0)] * (rows.ndim - 1)).reshape(
            -1, size, *rows.shape[1:]
        )
        for rows in arrays
    ]

    def apply(numbered: tuple[jax.Array, list[jax.Array]]) -> Any:
        index, chunk = numbered
        if used is None:
            return function(*chunk)
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *chunk))
        return lax.cond(index * size < used, lambda: function(*chunk), lambda: zeros)

    results = lax.map(apply, (jnp.arange(len(chunks[0])), chunks))
    return jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:]), results)
