import functools

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from hast_jax.models.layers.arithmetic import Arithmetic
from hast_jax.models.text.lstm.prefix_levels import build_levels
from hast_jax.models.text.lstm.prefix_tree import build_tree
from hast_jax.models.text.lstm.reader import LstmReader
from hast_jax.models.text.lstm.sentence_table import build_table
from tests.models.gradients import assert_same_values_and_gradients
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


def assert_same_states(fast, slow, params, mask):
    assert_same_values_and_gradients(fast, slow, params, EMBEDDINGS, mask=mask[..., None])


def every_state(reading):
    """Each layer's hidden and memory after each word, as [layers, 2, S, L, D]."""
    count, length = reading.sentences.mask.shape
    by_word = [jnp.array(reading.after(jnp.full(count, 1 + word))) for word in range(length)]
    return jnp.stack(by_word, axis=3)


def in_chunks_of(width):
    return lambda tokens, starts=None: build_tree(tokens, width, starts)


@pytest.mark.parametrize(
    ("tokens", "build", "layers", "spare"),
    [
        (random_tokens(40), in_chunks_of(4), 2, 3),
        (random_tokens(40, seed=1), in_chunks_of(64), 1, 0),
        (random_tokens(9, seed=2), in_chunks_of(1), 3, 1),
        (np.array([[1], [2], [1], [0]], np.int32), in_chunks_of(2), 2, 0),
        (random_tokens(40), build_table, 2, 3),
        (random_tokens(9), build_table, 3, 0),
        (random_tokens(40), build_levels, 2, 3),
    ],
    ids=[
        "padded plan",
        "wide chunks",
        "one node a chunk",
        "no branches",
        "table",
        "3 layers",
        "levels",
    ],
)
def test_values_and_gradients_equal_a_padded_lstm(tokens, build, layers, spare):
    tree = build(tokens)
    tree = tree.padded(jax.tree.map(lambda size: size + spare, tree.sizes()))
    encoder = LstmReader(Arithmetic(), SIZE, layers)
    params = random_params(encoder, tree, EMBEDDINGS)

    def through_tree(params, embeddings):
        return every_state(encoder.apply({"params": params}, tree, embeddings))

    padded = functools.partial(padded_lstm, tokens=tokens)
    assert_same_states(through_tree, padded, params, tokens != 0)


@pytest.mark.parametrize("way", ["narrow", "wide", in_chunks_of(3), build_table, build_levels])
def test_continuing_from_a_state_equals_reading_the_joined_sentence(way):
    planned = callable(way)
    starts = np.random.default_rng(3).integers(1, 5, (7, 2), np.int32)
    start_of, endings = np.arange(21) % 7, random_tokens(21)
    tree, encoder = build_tree(starts, 4), LstmReader(Arithmetic(wide=way == "wide"), SIZE, 2)
    params = random_params(encoder, tree, EMBEDDINGS)
    lengths = (endings != 0).sum(1)

    def continued(params, embeddings):
        bound = encoder.bind({"params": params})
        states = bound(tree, embeddings).last()
        if planned:
            plan = way(endings, start_of)
            plan = plan.padded(jax.tree.map(lambda size: size + 2, plan.sizes()))
            return jnp.array(bound(plan, embeddings, given=states).last())
        states = jax.tree.map(lambda state: state[start_of], states)
        return jnp.array(bound.extend(states, jnp.array(endings), embeddings))

    def joined(params, embeddings):
        tokens = np.concatenate([starts[start_of], endings], axis=1)
        return padded_lstm(params, embeddings, tokens)[:, :, np.arange(21), 1 + lengths]

    assert_same_states(continued, joined, params, (lengths > 0) | (not planned))


@pytest.mark.parametrize("lanes_first", [True, False])
def test_lanes_that_share_a_state_equal_the_joined_sentences(lanes_first, monkeypatch):
    monkeypatch.setattr("hast_jax.models.text.lstm.extending.MOST_LANES", 7 if lanes_first else 4)
    # These limits make several trees, and skip the rows that are not in use.
    monkeypatch.setattr("hast_jax.models.text.lstm.extending.PREFIXES_TO_A_TREE", 50)
    monkeypatch.setattr("hast_jax.models.layers.arithmetic.WORTH_A_LOOP", 0)
    starts = np.random.default_rng(3).integers(1, 5, (9, 2), np.int32)
    endings = random_tokens(9 * 7).reshape(9, 7, LENGTH)
    endings[2:6] = 0  # So many states without a prefix must not overfill their group.
    endings[7, 3] = endings[7, 0]
    tree, encoder = build_tree(starts, 4), LstmReader(Arithmetic(), SIZE, 2)
    params = random_params(encoder, tree, EMBEDDINGS)

    def continued(params, embeddings):
        bound = encoder.bind({"params": params})
        states = bound(tree, embeddings).last()
        if lanes_first:
            ends = bound.extend(states, jnp.array(endings.swapaxes(0, 1)), embeddings)
            return jnp.array(ends).swapaxes(2, 3)
        states = jax.tree.map(lambda state: state[:, None], states)
        return jnp.array(bound.extend(states, jnp.array(endings), embeddings))

    def joined(params, embeddings):
        tokens = np.concatenate([starts.repeat(7, axis=0), endings.reshape(-1, LENGTH)], axis=1)
        last = (tokens != 0).sum(1) - 1
        states = padded_lstm(params, embeddings, tokens)[:, :, np.arange(len(tokens)), last]
        return states.reshape(2, 2, 9, 7, SIZE)

    assert_same_states(continued, joined, params, np.ones((9, 7)))


def test_a_trees_gradient_in_bfloat16_is_near_the_exact_one():
    tree = build_tree(random_tokens(20), 4)
    params = random_params(LstmReader(Arithmetic(), SIZE, 2), tree, EMBEDDINGS)

    def gradient(bfloat16):
        def total(params):
            encoder = LstmReader(Arithmetic(bfloat16), SIZE, 2)
            return encoder.apply({"params": params}, tree, EMBEDDINGS).last()[-1].hidden.sum()

        return jax.jit(jax.grad(total))(params)

    chex.assert_trees_all_close(gradient(True), gradient(False), rtol=0.03, atol=0.03)


def test_a_tables_gradient_is_right_with_dropout_between_layers():
    table, encoder = build_table(random_tokens(6)), LstmReader(Arithmetic(), SIZE, 3, dropout=0.4)
    params = jax.tree.map(np.float64, random_params(encoder, table, EMBEDDINGS))

    @functools.partial(jax.jit, static_argnums=1)
    def states(params, train=True):
        rngs = {"dropout": jax.random.key(0)}
        return every_state(
            encoder.apply({"params": params}, table, np.float64(EMBEDDINGS), train, rngs=rngs)
        )

    with jax.enable_x64():
        check_grads(states, (params,), order=1, modes=["rev"])
        # With the first layer's input weights at zero, only dropout between layers can show.
        params["input_0"]["kernel"] *= 0
        dropped, whole = states(params), states(params, False)
    np.testing.assert_allclose(dropped[0], whole[0])
    assert np.abs(np.subtract(dropped[1], whole[1])).max() > 1e-3
