import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hast_jax.models.layers.arithmetic import Arithmetic
from hast_jax.models.layers.attention import (
    AdditiveAttention,
    ElementwiseAttention,
    Memory,
    masked_softmax,
)
from hast_jax.models.layers.co_attention import HistoryGate
from hast_jax.models.layers.mfb import Mfb, MfbAttention
from tests.reference import layers as reference
from tests.samples import random_params

RNG = np.random.default_rng(5)
ITEMS = RNG.normal(size=(2, 5, 4)).astype(np.float32)
FEATURE, FIRST, SECOND = RNG.normal(size=(3, 2, 4)).astype(np.float32)


class WithKeys(AdditiveAttention):
    def __call__(self, items, mask, *guidances):
        return super().__call__(Memory(items, self.key(items), mask), *guidances)


def apply(module, *inputs):
    params = random_params(module, *inputs)
    return params, module.apply({"params": params}, *inputs)


@pytest.mark.parametrize("guidances", [(FIRST, SECOND), ()], ids=["eq 1-3", "eq 6"])
def test_feature_wise_attention(guidances):
    counts = np.array([5, 2])
    params, attended = apply(
        WithKeys(Arithmetic(), 4), ITEMS, np.arange(5) < counts[:, None], *guidances
    )
    for n, count in enumerate(counts):
        expected = reference.fca(params, ITEMS[n, :count], *(g[n] for g in guidances))
        np.testing.assert_allclose(attended[n], expected, atol=1e-6)


def test_element_wise_attention_eq_4_5():
    params, gated = apply(ElementwiseAttention(Arithmetic(), 4, 3), FEATURE, FIRST, SECOND)
    for n in range(2):
        expected = reference.eca(params, FEATURE[n], FIRST[n], SECOND[n])
        np.testing.assert_allclose(gated[n], expected, atol=1e-6)


def test_element_wise_heads_start_at_scale_one_but_apart():
    params = ElementwiseAttention(Arithmetic(), 4, 3).init(
        jax.random.key(0), FEATURE, FIRST, SECOND
    )["params"]
    assert params["scale"].tolist() == [1, 1, 1]
    assert len(set(params["mix"].tolist())) == 3


def test_history_gate_eq_7_8():
    params, opening = apply(HistoryGate(Arithmetic(), 4), FIRST, SECOND)
    expected = [reference.gate(params, FIRST[n], SECOND[n]) for n in range(2)]
    np.testing.assert_allclose(opening, expected, atol=1e-6)


def test_softmax_over_nothing_is_zero_with_finite_gradients():
    logits, mask = jnp.log(jnp.array([[1.0, 9.0, 3.0]] * 2)), np.array([[1, 0, 1], [0, 0, 0]], bool)
    np.testing.assert_allclose(
        masked_softmax(logits, mask), [[0.25, 0, 0.75], [0, 0, 0]], atol=1e-6
    )
    chex.assert_tree_all_finite(jax.jacobian(masked_softmax)(logits, mask))


def test_mfb_eq_1():
    params, fused = apply(Mfb(Arithmetic(), 3, 2, guidances=2), FEATURE, FIRST, SECOND)
    expected = [reference.mfb(params, FEATURE[n], FIRST[n], SECOND[n]) for n in range(2)]
    np.testing.assert_allclose(fused, expected, atol=1e-5)


class MfbWithKeys(MfbAttention):
    def __call__(self, items, mask, *guidances):
        memory = Memory(items, self.key(items), mask)
        return memory.pooled(self.weights(memory, *guidances))


def test_mfb_attention_eq_2_4():
    counts = np.array([5, 2])
    params, attended = apply(
        MfbWithKeys(Arithmetic(), 3, 2), ITEMS, np.arange(5) < counts[:, None], FIRST
    )
    for n, count in enumerate(counts):
        expected = reference.mfb_attention(params, ITEMS[n, :count], FIRST[n])
        np.testing.assert_allclose(attended[n], expected, atol=1e-5)
