import collections
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hast_jax.core.keys import flatten
from hast_jax.evaluation.predictor import Predictor
from hast_jax.hast.rollouts import Applied, rollout_rewards
from hast_jax.objectives.terms import round_losses
from tests.game_samples import ROUNDS, GameSample
from tests.reference import guessers as reference
from tests.reference.training import n_pair_loss
from tests.samples import KEYS, objective_of, random_params

ENCODERS = ["hacan", "lstm", "hred"]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return {
        images: GameSample(tmp_path_factory.mktemp("games"), images) for images in (False, True)
    }


def build(sample, encoder, indices=range(3), seed=0, **changes):
    model = sample.model(encoder, **changes)
    batch = sample.batch(model, indices, len(indices) + 1)
    return model, random_params(model, batch, seed=seed), batch


@pytest.mark.parametrize("with_images", [False, True])
@pytest.mark.parametrize("encoder", ENCODERS)
def test_scores_follow_the_literal_form(samples, encoder, with_images):
    sample = samples[with_images]
    model, params, _ = build(sample, encoder, sentence_layout="dense" if with_images else "tree")
    [scores] = Predictor(model, sample.split, 4).scores(params)
    for [row], game in zip(scores, sample.games, strict=True):
        expected = reference.scores(params, game, model.settings)
        np.testing.assert_allclose(row[: len(expected)], expected, atol=2e-5)
        assert np.all(row[len(expected) :] == -np.inf)


@pytest.mark.parametrize(("encoder", "seed"), [("hacan", 44), ("lstm", 0), ("hred", 97)])
def test_advantage_and_loss_equal_a_literal_loop_for_1_2_and_18_rounds(samples, encoder, seed):
    assert ROUNDS[:3] == [1, 2, 18]
    sample = samples[encoder == "hred"]
    model, params, batch = build(sample, encoder, range(len(ROUNDS)), seed)
    # Louder answers, so that tampering moves ranks as it does in a trained model.
    counts = collections.Counter(answer for game in sample.games for answer in game.answers)
    params["embeddings"][list(counts)] *= 10
    params["objects"]["category"]["embedding"] *= 0.1
    hast = dataclasses.replace(sample.settings.hast, alpha=0.25)

    def total(params):
        losses = round_losses(model, params, batch, KEYS, objective_of(hast=hast))
        return losses["loss"].sum(), losses

    gradients, losses = jax.jit(jax.grad(total, has_aux=True))(params)
    expected = np.array(
        [reference.advantage(params, g, model.settings, counts) for g in sample.games]
    )
    assert np.all(np.abs(expected[:3]) > 1e-4), "the seed must give each of the three an advantage"
    np.testing.assert_allclose(losses["advantage"][:, 0], [*expected, 0], atol=1e-5)
    plain = [
        n_pair_loss(reference.scores(params, g, model.settings), g.target) for g in sample.games
    ]
    np.testing.assert_allclose(losses["loss"][:, 0], [*(0.25 + expected) * plain, 0], atol=1e-4)
    assert [name for name, leaf in flatten(gradients).items() if not np.abs(leaf).max() > 0] == []


@pytest.mark.parametrize("encoder", ENCODERS)
def test_rollouts_give_the_scores_of_rebuilt_games(samples, encoder):
    """Finer than ranks: the reward here is the first object's score."""
    sample = samples[encoder == "lstm"]
    model, params, batch = build(sample, encoder)
    word = sample.tokenizer.words.index("<n/a>")

    @jax.jit
    def roll_out(params, batch):
        inputs, objects = model.bind({"params": params}).inputs(batch)
        applied = Applied(model.encoder, params["encoder"])
        cache, answers = applied.cache(inputs)[0], jnp.full((1, 4, 18, 1), word)
        return rollout_rewards(
            applied, cache, answers, lambda out, _: jnp.vecdot(out, objects[:, 0])
        )

    for rewards, game in zip(roll_out(params, batch)[:3], sample.games, strict=False):
        rounds = len(game.answers)
        expected = [
            reference.tampered_scores(params, game, model.settings, index, word)[0]
            for index in range(rounds)
        ]
        np.testing.assert_allclose(rewards[:rounds, 0, rounds], expected, atol=2e-5)


@pytest.mark.parametrize("encoder", ENCODERS)
def test_reordered_objects_keep_their_scores(samples, encoder):
    model, params, batch = build(samples[False], encoder)
    order, games = np.random.default_rng(0).permutation(20), batch.extras
    games = games._replace(categories=games.categories[:, order], boxes=games.boxes[:, order])
    reordered = batch._replace(extras=games, options=batch.options[..., order])
    [before], [after] = (jax.jit(model.apply)({"params": params}, b) for b in (batch, reordered))
    np.testing.assert_allclose(after, before[..., order], atol=2e-5)
