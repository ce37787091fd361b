"""The sentence encoder that questions, history rows and candidates share."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from hast_jax.data.plan import Array, Plan
from hast_jax.data.prefix_tree import PrefixTree, chunk_width
from hast_jax.data.sentence_table import SentenceTable
from hast_jax.data.vocabulary import PAD
from hast_jax.models.lstm import LstmState, lstm_cell, take_rows, tree_lstm
from hast_jax.models.products import Dense, matmul

States = tuple[LstmState, ...]  # one for each layer
Cell = Callable[[LstmState, jax.Array], LstmState]


def _open_forget_gate(key: jax.Array, shape: tuple[int], dtype: jnp.dtype) -> jax.Array:
    return jnp.repeat(jnp.array([0, 1, 0, 0], dtype), shape[0] // 4)


class SentenceEncoder(nn.Module):
    """A stacked LSTM over either kind of plan."""

    hidden_size: int
    layers: int
    dropout: float = 0.0

    def setup(self) -> None:
        gates = 4 * self.hidden_size
        self.input = [Dense(gates, bias_init=_open_forget_gate) for _ in range(self.layers)]
        self.recurrent = [
            self.param(f"recurrent_{layer}", nn.initializers.xavier_uniform(), (gates // 4, gates))
            for layer in range(self.layers)
        ]
        self.drop = nn.Dropout(self.dropout)

    def __call__(
        self, plan: Plan, embeddings: jax.Array, train: bool = False, given: States | None = None
    ) -> States:
        """Each layer's state [rows, D] at every prefix; `plan.paths` says which row is which.

        A plan that was made with `starts` needs them as `given` [states, D].
        """
        if isinstance(plan, SentenceTable):
            return self._over_table(plan, embeddings, train, given)
        assert isinstance(plan, PrefixTree)
        return self._over_tree(plan, embeddings, train, given)

    def _over_table(
        self, table: SentenceTable, embeddings: jax.Array, train: bool, given: States | None
    ) -> States:
        inputs, states = take_rows(embeddings, table.words.T), []
        zeros = jnp.zeros((len(table.words), self.hidden_size), embeddings.dtype)
        for layer, project in enumerate(self.input):
            inputs = self.drop(inputs, deterministic=not train)
            project(inputs[0, :1])  # Makes its weights, which the scan then only reads.
            start = LstmState(zeros, zeros)
            if given:
                start = LstmState(*(take_rows(part, table.starts) for part in given[layer]))
            states.append(_scan(self._cell(layer), start, inputs))
            inputs = states[-1].hidden

        def as_rows(part: jax.Array) -> jax.Array:
            return jnp.pad(part.swapaxes(0, 1).reshape(-1, self.hidden_size), [(1, 0), (0, 0)])

        return jax.tree.map(as_rows, tuple(states))

    def _over_tree(
        self, tree: PrefixTree, embeddings: jax.Array, train: bool, given: States | None
    ) -> States:
        nothing = jnp.zeros((0, self.hidden_size))
        given = given or (LstmState(nothing, nothing),) * self.layers
        inputs = take_rows(embeddings, tree.words)
        branches, leaves = tree.branches, tree.leaves
        states = []
        for project, kernel, start in zip(self.input, self.recurrent, given, strict=True):
            inputs = self.drop(inputs, deterministic=not train)
            states.append(tree_lstm(project(inputs), kernel, start, branches, leaves))
            # Above the first layer a node's input is its own row of the layer below.
            inputs = states[-1].hidden
            rows = jnp.arange(1, len(inputs)).reshape(-1, branches.word.shape[1])
            branches = branches._replace(word=rows[: len(branches.word)])
            leaves = leaves._replace(word=rows[len(branches.word) :])
        return tuple(states)

    def reader(self) -> Callable[[States, jax.Array], States]:
        """A pure function from states [..., D] and an embedded word [..., E] to the next states."""
        cells = [self._cell(layer) for layer in range(self.layers)]

        def read(states: States, inputs: jax.Array) -> States:
            stepped = []
            for cell, state in zip(cells, states, strict=True):
                stepped.append(cell(state, inputs))
                inputs = stepped[-1].hidden
            return tuple(stepped)

        return read

    def _cell(self, layer: int) -> Cell:
        project, kernel = self.input[layer].variables["params"], self.recurrent[layer]

        def cell(state: LstmState, inputs: jax.Array) -> LstmState:
            gates = matmul(inputs, project["kernel"]) + project["bias"]
            return lstm_cell(gates + matmul(state.hidden, kernel), state.memory)

        return cell

    def extend(self, states: States, tokens: jax.Array, embeddings: jax.Array) -> States:
        """`states` after reading `tokens` [..., L] too, for sentences chosen on the device.

        Sentences go in chunks of like length, each only as far as its longest. The states are
        broadcast to [..., D].
        """
        leading, read = tokens.shape[:-1], self.reader()
        tokens = tokens.reshape(-1, tokens.shape[-1])
        order = jnp.argsort((tokens != PAD).sum(-1), descending=True)
        width = chunk_width(len(order))
        chunks = jnp.pad(order, (0, -len(order) % width), mode="edge").reshape(-1, width)

        def in_chunks(state: jax.Array) -> jax.Array:
            rows = jnp.broadcast_to(state, (*leading, self.hidden_size))
            return take_rows(rows.reshape(len(order), -1), chunks)

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def read_word(states: States, word: tuple[jax.Array, jax.Array]) -> tuple[States, None]:
            inputs, present = word

            def stepped() -> States:
                keep = functools.partial(jnp.where, present[:, None])
                return jax.tree.map(keep, read(states, inputs), states)

            return lax.cond(present[0], stepped, lambda: states), None

        # Recomputed for the gradient too: the states at every word would take gigabytes.
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def read_chunk(chunk: tuple[States, jax.Array]) -> States:
            states, words = chunk
            return lax.scan(read_word, states, (take_rows(embeddings, words.T), words.T != PAD))[0]

        ends = lax.map(read_chunk, (jax.tree.map(in_chunks, states), tokens[chunks]))
        place = jnp.argsort(order).reshape(leading)
        return jax.tree.map(lambda rows: take_rows(rows.reshape(-1, self.hidden_size), place), ends)


def _scan(cell: Cell, start: LstmState, inputs: jax.Array) -> LstmState:
    """Every state [L, S, D]. The gradient computes the gates again, as they are the bulk."""
    step = jax.checkpoint(lambda state, word: (cell(state, word),) * 2, prevent_cse=False)
    return lax.scan(step, start, inputs)[1]


def states_after(states: States, paths: Array, words: jax.Array) -> States:
    """The states of each sentence of `paths` [..., L] after its first `words` [...] words."""
    rows = jnp.take_along_axis(paths, jnp.maximum(words - 1, 0)[..., None], axis=-1)[..., 0]
    return jax.tree.map(lambda nodes: take_rows(nodes, rows), states)


def last_states(states: States, plan: Plan) -> States:
    return states_after(states, plan.paths, plan.lengths)
