import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hast_jax.models.layers.arithmetic import Arithmetic
from hast_jax.objectives.terms import round_losses
from tests.samples import KEYS, objective_of


def test_products_round_their_operands_and_nothing_else():
    def rounded(values):
        return values.astype(jnp.bfloat16).astype(np.float64)

    rng = np.random.default_rng(0)
    rows, kernel, d_out = (rng.standard_normal(s, np.float32) for s in ((9, 70), (70, 5), (9, 5)))
    product, pull_back = jax.vjp(jax.jit(Arithmetic(bfloat16=True).matmul), rows, kernel)
    results = product, *pull_back(d_out)
    pairs = (rows, kernel), (d_out, kernel.T), (rows.T, d_out)
    for result, (left, right) in zip(results, pairs, strict=True):
        np.testing.assert_allclose(result, rounded(left) @ rounded(right), atol=1e-5)
        assert np.abs(result - left @ right).max() > 1e-3


def test_untampered_rollouts_have_no_advantage_in_bfloat16(sample):
    placebo = dataclasses.replace(sample.settings.hast, renormalize=True, control="placebo")

    def losses(precision):
        model = sample.model(precision=precision)
        params, batch = sample.params(model), sample.batch(model, range(8))
        params["encoder"]["fusion"]["kernel"][8:16] *= 10
        return jax.jit(
            lambda: round_losses(model, params, batch, KEYS, objective_of(hast=placebo))
        )()

    half, full = losses("bfloat16"), losses("float32")
    np.testing.assert_allclose(half["advantage"], 0, atol=1e-6)
    assert 1e-4 < np.abs(half["loss"] - full["loss"]).max() < 0.2


def test_flaxs_attention_takes_a_modules_precision():
    rows = np.random.default_rng(0).standard_normal((2, 5, 8), np.float32)
    plain = nn.MultiHeadAttention(2)
    variables = plain.init(jax.random.key(0), rows)

    def error(arithmetic):
        ours = plain.clone(
            qkv_dot_general=arithmetic.dot_general, out_dot_general=arithmetic.dot_general
        )
        return np.abs(ours.apply(variables, rows) - plain.apply(variables, rows)).max()

    assert error(Arithmetic()) < 1e-6
    assert 1e-4 < error(Arithmetic(bfloat16=True)) < 0.05
