import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hast_jax.models.layers.arithmetic import Arithmetic
from hast_jax.models.layers.loops import chunks_of, map_rows
from hast_jax.models.text.lstm.pooling import Terms, weighted_sums
from tests.models import gradients

RNG = np.random.default_rng(0)
ROWS, KERNEL = RNG.standard_normal((11, 3), np.float32), RNG.standard_normal((3, 2), np.float32)
assert_same_values_and_gradients = functools.partial(
    gradients.assert_same_values_and_gradients, atol=1e-4
)


@pytest.mark.parametrize("wanted", ["11111111111", "01101000111", "00000000000"])
def test_mapping_rows_equals_masking_all_rows(wanted):
    wanted, powers = np.array(list(wanted)) == "1", np.arange(11)[:, None] % 3

    def function(kernel, own):
        return jnp.cos(own[0] @ kernel) * (1 + own[1])

    assert_same_values_and_gradients(
        lambda kernel, rows: map_rows(function, kernel, (rows, powers), *chunks_of(wanted, 4)),
        lambda kernel, rows: function(kernel, (rows, powers)) * wanted[:, None],
        KERNEL,
        ROWS,
    )


def test_a_tall_product_in_chunks_equals_the_whole_one(monkeypatch):
    monkeypatch.setattr("hast_jax.models.layers.arithmetic.WORTH_A_LOOP", 0)
    rows = RNG.standard_normal((8200, 3), np.float32)
    assert "while" in jax.jit(Arithmetic().matmul).lower(rows, KERNEL).as_text()
    assert_same_values_and_gradients(Arithmetic().matmul, jnp.matmul, rows, KERNEL)


def test_weighted_sums_equal_a_product_with_the_weights_matrix():
    row, sentence = (
        RNG.integers(11, size=(3, 4)),
        np.array([[0, 0, 0, 2], [2, 3, 3, 4], [4, 4, 5, 5]]),
    )
    assert_same_values_and_gradients(
        lambda rows, weight: weighted_sums(5, rows, Terms(weight, row, sentence)),
        lambda rows, weight: jnp.zeros((5, 11)).at[sentence, row].add(weight) @ rows,
        ROWS,
        RNG.standard_normal((3, 4), np.float32),
    )
