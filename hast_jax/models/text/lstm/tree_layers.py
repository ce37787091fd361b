"""A stack of LSTM layers run over a prefix tree."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from hast_jax.core.padding import PAD
from hast_jax.models.layers.arithmetic import Arithmetic, take_rows
from hast_jax.models.text.base import States
from hast_jax.models.text.lstm.prefix_tree import PrefixTree
from hast_jax.models.text.lstm.tree_lstm import tree_lstm


class Layer(NamedTuple):
    kernel: jax.Array  # [inputs, 4D]
    bias: jax.Array  # [4D]
    recurrent: jax.Array  # [D, 4D]


def read_tree(
    arithmetic: Arithmetic,
    layers: Sequence[Layer],
    tree: PrefixTree,
    embeddings: jax.Array,
    given: States,
    drop: Callable[[jax.Array], jax.Array] = jnp.asarray,
) -> States:
    """Returns each layer's state [rows, D] of every node. `drop` gets each layer's inputs."""
    inputs, in_use = take_rows(embeddings, tree.words), jnp.asarray(tree.words != PAD)
    branches, leaves, states = tree.branches, tree.leaves, []
    for layer, start in zip(layers, given, strict=True):
        products = arithmetic.project(drop(inputs), layer.kernel, layer.bias, in_use)
        states.append(tree_lstm(arithmetic, products, layer.recurrent, start, branches, leaves))
        # Above the first layer a node's input is its own row of the layer below.
        inputs, in_use = states[-1].hidden, tree.nodes()[0] != PAD
        rows = jnp.arange(1, len(inputs)).reshape(-1, branches.word.shape[1])
        branches = branches._replace(word=rows[: len(branches.word)])
        leaves = leaves._replace(word=rows[len(branches.word) :])
    return tuple(states)
