"""The steps as accelerators get them."""

import dataclasses
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hast_jax
from hast_jax.core import parallel
from hast_jax.data.batching import make_batch
from hast_jax.data.loader import Loader
from hast_jax.hast.rollouts import rollout_rewards
from hast_jax.objectives.optimizers import AdamW
from hast_jax.objectives.terms import round_losses
from hast_jax.training.steps import StepInputs, fresh_state, make_train_step
from tests.game_samples import GameSample
from tests.samples import KEYS, objective_of, random_params, write_run

GUESSERS = ("hacan", "hred", "lstm")
MODELS = ("hacan_synergistic", "hciae_hast", "late_fusion", "synergistic_generative", *GUESSERS)


@pytest.fixture(params=MODELS)
def recipe(request, sample, tmp_path):
    """The name of a model, its sample, and the objective of its last phase."""
    name = request.param
    sample = GameSample(tmp_path, with_images=True) if name in GUESSERS else sample
    model = sample.model(name)
    hast = None if model.scorer.generative else sample.settings.hast
    return name, sample, objective_of(model.settings.reranker, hast)


def test_wide_steps_give_the_losses_and_gradients_of_narrow_ones(recipe, monkeypatch):
    monkeypatch.setattr("hast_jax.models.text.lstm.reading.NODES_PER_CHUNK", 16)
    name, sample, objective = recipe

    def results(shape):
        model = sample.model(name, step_shape=shape, blocks=2)
        layout = model.layout(training=True, rollouts=not model.scorer.generative)
        assert model.arithmetic.wide == (shape == "wide")
        batch = make_batch(sample.split, [0, 1, 2], 4, layout)
        batch = batch.padded(jax.tree.map(lambda size: size + 1, batch.sizes()))
        scored = make_batch(sample.split, [0], 1, dataclasses.replace(layout, option_words=True))
        params = jax.tree.map(np.float64, random_params(model, scored))

        def loss(params, batch):
            losses = round_losses(model, params, batch, KEYS, objective)
            return losses["loss"].sum(), losses

        # The slope of MFB's square root near zero magnifies float32's rounding.
        with jax.enable_x64():
            return jax.device_get(jax.jit(jax.grad(loss, has_aux=True))(params, batch))

    chex.assert_trees_all_close(results("wide"), results("narrow"), rtol=1e-5, atol=1e-6)


class Summing:
    """Its output is the tampered answer plus the number of each round since."""

    def state_after(self, cache, answers):
        return answers[..., 0].astype(float)

    def step(self, cache, state, round_index):
        return (state + round_index,) * 2


@pytest.mark.parametrize("rounds", [2, 3, 5, 10])
def test_rollouts_that_advance_together_meet_each_later_round_in_order(rounds):
    answers = 100 * np.arange(2 * 3 * (rounds - 1)).reshape(2, 3, -1, 1)
    rewards = rollout_rewards(Summing(), None, jnp.asarray(answers), lambda output, _: output, True)
    for dialog, tampered, lane, later in np.ndindex(rewards.shape):
        expected = answers[lane, dialog, tampered, 0] + sum(range(tampered + 1, later + 1))
        assert np.asarray(rewards)[dialog, tampered, lane, later] == expected * (later > tampered)


@pytest.mark.parametrize(("platform", "layout"), [("tpu", "dense"), ("cuda", "tree")])
def test_accelerators_never_wait_for_the_host_and_round_what_a_cpu_rounds(
    recipe, monkeypatch, platform, layout
):
    name, sample, objective = recipe
    monkeypatch.setattr("hast_jax.models.text.lstm.reading.NODES_PER_WIDE_CHUNK", 16)
    monkeypatch.setattr(jax, "default_backend", lambda: platform.replace("cuda", "gpu"))
    model, adam = sample.model(name, dropout=0.1, blocks=1), AdamW()
    wanted = model.layout(training=True, rollouts=not model.scorer.generative)
    assert (model.text.dense, model.arithmetic.wide) == (layout == "dense", True)
    batch = Loader(sample.split, 2, parallel.device_count(), wanted).batch([0, 1])
    state = fresh_state(random_params(model, jax.tree.map(lambda x: x[0], batch)), adam)
    step = make_train_step(model, objective, adam)
    with jax.default_matmul_precision(None):
        traced = jax.jit(step.__call__).trace(state, StepInputs.of(0, 1, 1e-3), batch)
        program = traced.lower(lowering_platforms=(platform,)).as_text()
    assert not re.search(r"\b(while|cond)\[", str(traced.jaxpr))
    assert {leaf.dtype.name for leaf in traced.jaxpr.out_avals} == {"float32", "int32"}

    # An accelerator rounds the float32 operands of any product that does not ask for HIGHEST.
    products = re.findall(r"stablehlo.dot_general.*", program)
    in_bfloat16 = [line for line in products if re.search(r"bf16>, .*bf16>\) -> .*f32>", line)]
    exact = [line for line in products if "HIGHEST, HIGHEST" in line and "bf16" not in line]
    assert in_bfloat16
    assert exact
    assert len(in_bfloat16) + len(exact) == len(products)


def test_the_commands_give_the_same_answers_in_either_shape(cli, sample, tmp_path):
    def answers(shape):
        run = tmp_path / shape
        write_run(run, sample, "synergistic_generative", step_shape=shape, lstm_layers=1)
        cli.result("generate", "--workdir", run, "--beam_width", 2, "--output", run / "out")
        texts = re.findall(r'"text": "(.*?)"', (run / "out" / "answers.json").read_text())
        talk = hast_jax.load(run).conversation(image_id=60)
        return (
            texts,
            cli.result("evaluate", "--workdir", run)["mrr"],
            talk.scores("is it red", ["no", "a dog"]),
        )

    wide, narrow = answers("wide"), answers("narrow")
    assert wide[0] and wide[:2] == narrow[:2]
    np.testing.assert_allclose(wide[2], narrow[2], atol=1e-3)
