import functools

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hast_jax.data.prefix_tree import TreeSizes, build_tree
from hast_jax.data.sentence_table import build_table
from hast_jax.models.sentences import SentenceEncoder, last_states
from tests.samples import random_params

SIZE, LENGTH = 5, 7
EMBEDDINGS = np.random.default_rng(1).normal(size=(5, 3)).astype(np.float32)


def random_tokens(count, seed=0):
    rng = np.random.default_rng(seed)
    tokens = rng.integers(1, 5, (count, LENGTH), np.int32)
    return tokens * (np.arange(LENGTH) < rng.integers(0, LENGTH + 1, (count, 1)))


def padded_lstm(params, embeddings, tokens):
    """Flax's own cell over the padded sentences: each layer's hidden and memory [S, L, D]."""
    inputs, layers = embeddings[tokens], []
    for layer in range(len(params) // 2):
        dense, weights = params[f"input_{layer}"], {}
        for n, gate in enumerate("ifgo"):
            part = slice(n * SIZE, (n + 1) * SIZE)
            recurrent = params[f"recurrent_{layer}"][:, part]
            weights[f"i{gate}"] = {"kernel": dense["kernel"][:, part]}
            weights[f"h{gate}"] = {"kernel": recurrent, "bias": dense["bias"][part]}

        def step(carry, x, weights=weights):
            carry, _ = nn.LSTMCell(SIZE).apply({"params": weights}, carry, x)
            return carry, carry

        zeros = jnp.zeros((len(tokens), SIZE))
        _, (memory, hidden) = jax.lax.scan(step, (zeros, zeros), inputs.swapaxes(0, 1))
        inputs = hidden.swapaxes(0, 1)
        layers.append((inputs, memory.swapaxes(0, 1)))
    return jnp.array(layers)


def assert_same_values_and_gradients(fast, slow, params, mask):
    def values_and_gradients(function):
        masked = jax.jit(lambda *arguments: function(*arguments) * mask[..., None])
        values, pull_back = jax.vjp(masked, params, EMBEDDINGS)
        return values, pull_back(np.random.default_rng(2).standard_normal(values.shape, np.float32))

    chex.assert_trees_all_close(*map(values_and_gradients, (fast, slow)), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("tokens", "width", "layers", "spare"),
    [
        (random_tokens(40), 4, 2, 3),
        (random_tokens(40, seed=1), 64, 1, 0),
        (random_tokens(9, seed=2), 1, 3, 1),
        (np.array([[1], [2], [1], [0]], np.int32), 2, 2, 0),
        (random_tokens(40), None, 2, 3),
    ],
    ids=["padded plan", "wide chunks", "one node a chunk", "no branches", "dense"],
)
def test_values_and_gradients_equal_a_padded_lstm(tokens, width, layers, spare):
    tree = build_tree(tokens, width) if width else build_table(tokens)
    tree = tree.padded(jax.tree.map(lambda size: size + spare, tree.sizes()))
    encoder = SentenceEncoder(SIZE, layers)
    params = random_params(encoder, tree, EMBEDDINGS)

    def through_tree(params, embeddings):
        return jnp.array(encoder.apply({"params": params}, tree, embeddings))[:, :, tree.paths]

    padded = functools.partial(padded_lstm, tokens=tokens)
    assert_same_values_and_gradients(through_tree, padded, params, tokens != 0)


@pytest.mark.parametrize("planned", [False, True], ids=["extend", "given states"])
def test_continuing_from_a_state_equals_reading_the_joined_sentence(planned):
    starts = np.random.default_rng(3).integers(1, 5, (7, 2), np.int32)
    start_of, endings = np.arange(21) % 7, random_tokens(21)
    tree, encoder = build_tree(starts, 4), SentenceEncoder(SIZE, 2)
    ending_tree = build_tree(endings, 3, start_of).padded(TreeSizes(9, 40, 9))
    params = random_params(encoder, tree, EMBEDDINGS)
    lengths = (endings != 0).sum(1)

    def continued(params, embeddings):
        bound = encoder.bind({"params": params})
        states = last_states(bound(tree, embeddings), tree)
        if planned:
            return jnp.array(last_states(bound(ending_tree, embeddings, given=states), ending_tree))
        states = jax.tree.map(lambda state: state[start_of], states)
        return jnp.array(bound.extend(states, jnp.array(endings), embeddings))

    def joined(params, embeddings):
        tokens = np.concatenate([starts[start_of], endings], axis=1)
        return padded_lstm(params, embeddings, tokens)[:, :, np.arange(21), 1 + lengths]

    assert_same_values_and_gradients(continued, joined, params, (lengths > 0) | (not planned))
