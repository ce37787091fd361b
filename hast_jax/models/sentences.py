"""The sentence encoder that questions, history rows and candidates share."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from hast_jax.data.prefix_tree import PrefixTree, chunk_width
from hast_jax.data.vocabulary import PAD
from hast_jax.models.lstm import LstmState, lstm_cell, take_rows, tree_lstm

States = tuple[LstmState, ...]  # one for each layer


def _open_forget_gate(key: jax.Array, shape: tuple[int], dtype: jnp.dtype) -> jax.Array:
    return jnp.repeat(jnp.array([0, 1, 0, 0], dtype), shape[0] // 4)


class SentenceEncoder(nn.Module):
    """A stacked LSTM that encodes each distinct prefix once."""

    hidden_size: int
    layers: int
    dropout: float = 0.0

    def setup(self) -> None:
        gates = 4 * self.hidden_size
        self.input = [nn.Dense(gates, bias_init=_open_forget_gate) for _ in range(self.layers)]
        self.recurrent = [
            self.param(f"recurrent_{layer}", nn.initializers.xavier_uniform(), (gates // 4, gates))
            for layer in range(self.layers)
        ]
        self.drop = nn.Dropout(self.dropout)

    def __call__(self, tree: PrefixTree, embeddings: jax.Array, train: bool = False) -> States:
        """Each layer's state [rows, D] at every node; `tree.paths` says which row is which."""
        inputs = take_rows(embeddings, tree.words)
        branches, leaves = tree.branches, tree.leaves
        states = []
        for project, kernel in zip(self.input, self.recurrent, strict=True):
            inputs = self.drop(inputs, deterministic=not train)
            states.append(tree_lstm(project(inputs), kernel, branches, leaves))
            # Above the first layer a node's input is its own row of the layer below.
            inputs = states[-1].hidden
            rows = jnp.arange(1, len(inputs)).reshape(-1, branches.word.shape[1])
            branches = branches._replace(word=rows[: len(branches.word)])
            leaves = leaves._replace(word=rows[len(branches.word) :])
        return tuple(states)

    def extend(self, states: States, tokens: jax.Array, embeddings: jax.Array) -> States:
        """`states` [..., D] after reading `tokens` [..., L] too. It has no gradient.

        Sentences go in chunks of like length, each only as far as its longest.
        """
        leading = tokens.shape[:-1]
        tokens = tokens.reshape(-1, tokens.shape[-1])
        order = jnp.argsort((tokens != PAD).sum(-1), descending=True)
        width = chunk_width(len(order) // 5 + 1)
        chunks = jnp.pad(order, (0, -len(order) % width), mode="edge").reshape(-1, width)
        states = jax.tree.map(lambda rows: rows.reshape(len(order), -1), states)
        layers = [
            (project.variables["params"], kernel)
            for project, kernel in zip(self.input, self.recurrent, strict=True)
        ]

        def read_word(states: States, words: jax.Array) -> States:
            inputs, stepped = take_rows(embeddings, words), []
            for (project, kernel), state in zip(layers, states, strict=True):
                gates = inputs @ project["kernel"] + project["bias"] + state.hidden @ kernel
                stepped.append(lstm_cell(gates, state.memory))
                inputs = stepped[-1].hidden
            ended = (words == PAD)[:, None]
            return jax.tree.map(lambda old, new: jnp.where(ended, old, new), states, (*stepped,))

        def read_chunk(members: jax.Array) -> States:
            words = tokens[members]
            return lax.fori_loop(
                0,
                (words[0] != PAD).sum(),
                lambda position, states: read_word(states, words[:, position]),
                jax.tree.map(lambda rows: take_rows(rows, members), states),
            )

        place = jnp.argsort(order).reshape(leading)
        return jax.tree.map(
            lambda rows: take_rows(rows.reshape(-1, self.hidden_size), place),
            lax.map(read_chunk, chunks),
        )


def rows_after(paths: jax.Array, words: jax.Array) -> jax.Array:
    """The row of each sentence of `paths` [..., L] after its first `words` [...] words."""
    return jnp.take_along_axis(paths, jnp.maximum(words - 1, 0)[..., None], axis=-1)[..., 0]
