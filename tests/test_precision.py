"""bfloat16, and the steps as accelerators get them."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hast_jax.data.loader import Loader
from hast_jax.models.products import matmul, precision_of
from hast_jax.training import parallel
from hast_jax.training.objectives import Objective, round_losses
from hast_jax.training.steps import StepInputs, fresh_state, make_train_step
from tests.game_samples import GameSample
from tests.samples import KEYS, random_params


def test_products_round_their_operands_and_nothing_else():
    def rounded(values):
        return values.astype(jnp.bfloat16).astype(np.float64)

    rng = np.random.default_rng(0)
    rows, kernel, d_out = (rng.standard_normal(s, np.float32) for s in ((9, 70), (70, 5), (9, 5)))
    with jax.default_matmul_precision("bfloat16"):
        product, pull_back = jax.vjp(jax.jit(matmul), rows, kernel)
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
        with precision_of(model.settings):
            return jax.jit(
                lambda: round_losses(model, params, batch, KEYS, Objective(hast=placebo))
            )()

    half, full = losses("bfloat16"), losses("float32")
    np.testing.assert_allclose(half["advantage"], 0, atol=1e-6)
    assert 1e-4 < np.abs(half["loss"] - full["loss"]).max() < 0.2


@pytest.mark.parametrize(("platform", "layout"), [("tpu", "dense"), ("cuda", "tree")])
@pytest.mark.parametrize(
    "name",
    [
        *(
            "hacan_synergistic",
            "hciae_hast",
            "late_fusion",
            "synergistic",
            "synergistic_generative",
        ),
        *("hacan", "hred", "lstm"),
    ],
)
def test_every_step_lowers_for_accelerators(sample, tmp_path, monkeypatch, name, platform, layout):
    sample = GameSample(tmp_path, with_images=True) if name in ("hacan", "hred", "lstm") else sample
    model = sample.model(name, dropout=0.1)
    monkeypatch.setattr(jax, "default_backend", lambda: platform.replace("cuda", "gpu"))
    hast = None if model.settings.generative else sample.settings.hast
    wanted = model.layout(training=True, hast=bool(hast))
    assert wanted.dense == (layout == "dense")
    batch = Loader(sample.split, 2, parallel.device_count(), wanted).batch([0, 1])
    state = jax.eval_shape(fresh_state, random_params(model, jax.tree.map(lambda x: x[0], batch)))
    step = make_train_step(model, Objective(model.settings.reranker, hast), 0.99)
    inputs = StepInputs(np.uint32(0), np.uint32(1), np.float32(1e-3))
    exported = jax.export.export(jax.jit(step), platforms=[platform])(state, inputs, batch)
    assert exported.platforms == (platform,)
    assert "bf16" in exported.mlir_module()
    assert {leaf.dtype.name for leaf in exported.out_avals} == {"float32", "int32"}
