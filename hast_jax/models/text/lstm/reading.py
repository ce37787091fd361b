"""Looks up an LSTM's states, which it keeps once for each distinct prefix."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from hast_jax.core.padding import PAD, Array
from hast_jax.models.layers.arithmetic import take_rows
from hast_jax.models.layers.attention import masked_softmax
from hast_jax.models.layers.loops import chunks_of, map_rows
from hast_jax.models.text.base import Reading, States
from hast_jax.models.text.lstm.plan import Plan
from hast_jax.models.text.lstm.pooling import Terms, weighted_sums

# The logits over the vocabulary exist for this many prefixes at a time.
NODES_PER_CHUNK = 512
NODES_PER_WIDE_CHUNK = 16384
_WORDS_PER_CHUNK = 512


class LstmReading(Reading):
    def __init__(self, states: States, plan: Plan, positions: Array | None, wide: bool) -> None:
        """Takes each layer's states [rows, D], where `plan.paths` says which row is which."""
        self.sentences = self._plan = plan
        self._states, self._outputs, self._positions = states, states[-1].hidden, positions
        self._wide = wide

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
        words = len(self._positions)
        width = max(1, words if self._wide else min(words, _WORDS_PER_CHUNK))
        positions = jnp.pad(self._positions, (0, -words % width), constant_values=paths.size)
        sentence, word = jnp.divmod(positions.reshape(-1, width), paths.shape[1])
        terms = Terms(
            weights.at[sentence, word].get(mode="fill", fill_value=0),
            paths.at[sentence, word].get(mode="clip"),
            sentence,
        )
        return weighted_sums(len(paths), self._outputs, terms)

    def log_likelihoods(
        self, predict: Callable[..., Any], log_probability: Callable[..., jax.Array], train: bool
    ) -> jax.Array:
        plan, rows, parents = self._plan, len(self._outputs), self._plan.parent_rows()
        rounds = jnp.arange(math.prod(plan.paths.shape[:2])).reshape(*plan.paths.shape[:2], 1, 1)
        round_of = jnp.zeros(rows, int).at[plan.paths].max(rounds)
        goes_on = jnp.zeros(rows, bool).at[plan.paths[..., :-1]].max(plan.mask[..., 1:])
        predicted = self._in_chunks(
            predict, goes_on[:parents], self._outputs[:parents], round_of[:parents]
        )

        def of_node(word: jax.Array, parent: jax.Array) -> jax.Array:
            return log_probability(
                jax.tree.map(lambda own: take_rows(own, parent), predicted), word
            )

        word, parent = plan.nodes()
        by_node = (
            of_node(word, parent) if train else self._in_chunks(of_node, word != PAD, word, parent)
        )
        return jnp.sum(take_rows(by_node, plan.paths[..., 1:]), axis=-1, where=plan.mask[..., 1:])

    def _in_chunks(self, function: Callable[..., Any], wanted: jax.Array, *rows: jax.Array) -> Any:
        """Returns `function(*rows)`, of which only the `wanted` rows are sure to be computed."""
        width = NODES_PER_WIDE_CHUNK if self._wide else NODES_PER_CHUNK
        if len(wanted) <= width:
            return function(*rows)
        chunks, turns = chunks_of(wanted, width)
        pure, closed_over = jax.closure_convert(function, *(own[:width] for own in rows))
        return map_rows(
            lambda shared, own: pure(*own, *shared),
            closed_over,
            rows,
            chunks,
            None if self._wide else turns,
        )
