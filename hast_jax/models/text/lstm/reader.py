"""The LSTM that reads questions, history rows and candidates."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hast_jax.data.batch import Sentences
from hast_jax.models.layers.arithmetic import Arithmetic, take_rows
from hast_jax.models.text.base import Reader, ReaderState, Reading, States
from hast_jax.models.text.lstm.cell import lstm_cell
from hast_jax.models.text.lstm.extending import extend_in_step, extend_in_trees
from hast_jax.models.text.lstm.plan import aligned
from hast_jax.models.text.lstm.prefix_levels import PrefixLevels
from hast_jax.models.text.lstm.prefix_tree import PrefixTree
from hast_jax.models.text.lstm.reading import LstmReading
from hast_jax.models.text.lstm.sentence_table import SentenceTable
from hast_jax.models.text.lstm.table_lstm import Weights, table_lstm
from hast_jax.models.text.lstm.tree_layers import Layer, read_tree

Cell = Callable[[ReaderState, jax.Array], ReaderState]


def _open_forget_gate(key: jax.Array, shape: tuple[int], dtype: jnp.dtype) -> jax.Array:
    return jnp.repeat(jnp.array([0, 1, 0, 0], dtype), shape[0] // 4)


class LstmReader(Reader):
    """A stacked LSTM over any kind of plan."""

    arithmetic: Arithmetic
    hidden_size: int
    layers: int
    dropout: float = 0.0

    def setup(self) -> None:
        gates = 4 * self.hidden_size
        self.input = [
            self.arithmetic.dense(gates, bias_init=_open_forget_gate) for _ in range(self.layers)
        ]
        self.recurrent = [
            self.param(f"recurrent_{layer}", nn.initializers.xavier_uniform(), (gates // 4, gates))
            for layer in range(self.layers)
        ]
        self.drop = nn.Dropout(self.dropout)

    def __call__(
        self,
        sentences: Sentences,
        embeddings: jax.Array,
        train: bool = False,
        given: States | None = None,
    ) -> Reading:
        """Replies need the states [B * T, D] that they continue from as `given`."""
        plan: Any = getattr(sentences, "plan", sentences)
        ways: dict[type, Callable[..., States]] = {
            SentenceTable: self._over_table,
            PrefixLevels: self._over_levels,
            PrefixTree: self._over_tree,
        }
        states = ways[type(plan)](plan, embeddings, train, given)
        return LstmReading(
            states, plan, getattr(sentences, "positions", None), self.arithmetic.wide
        )

    def over_vectors(self, vectors: jax.Array, train: bool = False) -> States:
        blank = jax.tree.map(lambda row: jnp.repeat(row, len(vectors), axis=0), self._blank())
        states = self._in_step(vectors.swapaxes(0, 1), blank, train)
        return jax.tree.map(lambda part: part.swapaxes(0, 1), states)

    def _over_table(
        self, table: SentenceTable, embeddings: jax.Array, train: bool, given: States | None
    ) -> States:
        starts = jax.tree.map(lambda part: take_rows(part, table.starts), given or self._blank())
        states = self._in_step(take_rows(embeddings, table.words), starts, train)
        return jax.tree.map(lambda part: _after_root(part.reshape(-1, self.hidden_size)), states)

    def _in_step(self, inputs: jax.Array, starts: States, train: bool = False) -> States:
        """Returns every state [L, S, D] of the embedded sentences `inputs` [L, S, E]."""
        words, sentences, _ = inputs.shape
        kept = None
        if train and self.dropout and self.layers > 1:
            shape = words + self.layers - 1, self.layers - 1, sentences, self.hidden_size
            kept = self.drop(jnp.ones(shape), deterministic=False)
        projected = self.input[0](self.drop(inputs, deterministic=not train))
        start = jax.tree.map(lambda *layers: jnp.stack(layers), *starts)
        return table_lstm(self.arithmetic, projected, self._stacked_weights(), start, kept)

    def _stacked_weights(self) -> Weights:
        first, *upper = map(self._input_weights, range(self.layers))
        kernels = jnp.stack(self.recurrent)
        if upper:
            from_below = [jnp.zeros_like(kernels[0]), *(own["kernel"] for own in upper)]
            kernels = jnp.concatenate([kernels, jnp.stack(from_below)], axis=1)
        return Weights(kernels, jnp.stack([own["bias"] for own in (first, *upper)]))

    def _input_weights(self, layer: int) -> Mapping[str, jax.Array]:
        if layer:
            self._make_input_weights(layer, self.hidden_size)
        return self.input[layer].variables["params"]

    def _make_input_weights(self, layer: int, width: int) -> None:
        """Flax makes a dense layer's weights only when that layer is called."""
        if self.is_initializing():
            self.input[layer](jnp.zeros(width))

    def _over_levels(
        self, levels: PrefixLevels, embeddings: jax.Array, train: bool, given: States | None
    ) -> States:
        inputs, states = levels.by_level(take_rows(embeddings, levels.word)), []
        self._make_input_weights(0, embeddings.shape[-1])
        for layer, state in enumerate(given or self._blank()):
            cell, by_level = self._cell(layer), []
            for words, parents in zip(inputs, levels.by_level(levels.parent), strict=True):
                before = ReaderState(*(take_rows(part, parents) for part in state))
                state = cell(before, self.drop(words, deterministic=not train))
                by_level.append(state)
            inputs = [state.hidden for state in by_level]
            states.append(jax.tree.map(_after_root, *by_level))
        return tuple(states)

    def _blank(self) -> States:
        """Returns the state [1, D] that sentences start from unless they are given one."""
        zeros = jnp.zeros((1, self.hidden_size), self.recurrent[0].dtype)
        return (ReaderState(zeros, zeros),) * self.layers

    def _over_tree(
        self, tree: PrefixTree, embeddings: jax.Array, train: bool, given: States | None
    ) -> States:
        nothing = jnp.zeros((0, self.hidden_size))
        given = given or (ReaderState(nothing, nothing),) * self.layers
        drop = functools.partial(self.drop, deterministic=not train)
        return read_tree(self.arithmetic, self._layers(embeddings), tree, embeddings, given, drop)

    def _layers(self, embeddings: jax.Array) -> list[Layer]:
        self._make_input_weights(0, embeddings.shape[-1])
        return [
            Layer(recurrent=kernel, **self._input_weights(layer))
            for layer, kernel in enumerate(self.recurrent)
        ]

    def stepper(self) -> Callable[[States, jax.Array], States]:
        cells = [self._cell(layer) for layer in range(self.layers)]

        def read(states: States, inputs: jax.Array) -> States:
            stepped = []
            for cell, state in zip(cells, states, strict=True):
                stepped.append(cell(state, inputs))
                inputs = stepped[-1].hidden
            return tuple(stepped)

        return read

    def _cell(self, layer: int) -> Cell:
        project = self._input_weights(layer)
        spare = aligned(len(project["kernel"])) - len(project["kernel"])
        zeros = jnp.zeros((spare, 4 * self.hidden_size))
        kernel = jnp.concatenate([self.recurrent[layer], project["kernel"], zeros])

        def cell(state: ReaderState, inputs: jax.Array) -> ReaderState:
            rows = jnp.broadcast_shapes(state.hidden.shape[:-1], inputs.shape[:-1])
            parts = state.hidden, inputs, jnp.zeros(spare)
            joined = [jnp.broadcast_to(part, (*rows, part.shape[-1])) for part in parts]
            products = self.arithmetic.matmul(jnp.concatenate(joined, axis=-1), kernel)
            return lstm_cell(products + project["bias"], state.memory)

        return cell

    def extend(self, states: States, tokens: jax.Array, embeddings: jax.Array) -> States:
        shape, length = tokens.shape[:-1], tokens.shape[-1]
        if self.arithmetic.wide:
            starts = jax.tree.map(
                lambda part: jnp.broadcast_to(part, (*shape, self.hidden_size)), states
            )
            starts = jax.tree.map(lambda part: part.reshape(-1, self.hidden_size), starts)
            ends = extend_in_step(self._in_step, starts, tokens.reshape(-1, length), embeddings)
            return jax.tree.map(lambda rows: rows.reshape(*shape, -1), ends)

        # The axes along which the states broadcast go last, as the lanes that share a state.
        given = np.broadcast_shapes(states[0].hidden.shape[:-1], (1,) * len(shape))
        lanes = [axis for axis, size in enumerate(given) if size == 1]
        last = range(len(shape) - len(lanes), len(shape))
        tokens = jnp.moveaxis(tokens, lanes, last)
        starts = jax.tree.map(lambda part: part.reshape(-1, self.hidden_size), states)
        in_lanes, layers = tokens.reshape(math.prod(given), -1, length), self._layers(embeddings)
        ends = extend_in_trees(self.arithmetic, layers, starts, in_lanes, embeddings)
        return jax.tree.map(
            lambda rows: jnp.moveaxis(rows.reshape(*tokens.shape[:-1], -1), last, lanes), ends
        )


def _after_root(*rows: jax.Array) -> jax.Array:
    """Joins `rows` behind the row of the empty prefix."""
    return jnp.concatenate([jnp.zeros_like(rows[0][:1]), *rows])
