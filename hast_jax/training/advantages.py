"""HAST's rollouts and rewards for the two data sets: Algorithm 1, lines 2-8. No gradient."""

import jax
import jax.numpy as jnp

from hast_jax.data.batch import Batch, EncoderInputs
from hast_jax.evaluation.ranking import rank_of
from hast_jax.hast.advantage import adverse_answers, history_advantage
from hast_jax.hast.rollouts import Applied, rollout_rewards
from hast_jax.models.guesser import Guesser
from hast_jax.models.network import Params
from hast_jax.models.ranker import Ranker
from hast_jax.settings import HastSettings
from hast_jax.tfds_builders.records import NONE


def round_advantages(
    model: Ranker, params: Params, batch: Batch, answer_vectors: jax.Array, hast: HastSettings
) -> jax.Array:
    """The mean history advantage of each round [B, T]."""
    options, targets = jnp.asarray(batch.options), jnp.maximum(batch.targets, 0)
    rounds = targets.shape[1]
    if rounds == 1 or hast.control == "no_advantage":
        return jnp.zeros(targets.shape)
    answer_vectors = jax.lax.stop_gradient(answer_vectors)

    def reciprocal_rank(output: jax.Array, round_index: jax.Array) -> jax.Array:
        scores = model.option_scores(output, answer_vectors, options[:, round_index])
        return 1.0 / rank_of(scores, targets[:, round_index])

    encoder = Applied(model.encoder, params["encoder"])
    cache, outputs = encoder.cache(EncoderInputs(batch.dialogs, params["embeddings"]))
    scores = model.option_scores(outputs[:, :-1], answer_vectors, options[:, :-1])
    lanes, weights = _lanes(scores, targets[:, :-1], hast)
    assert batch.option_words is not None
    answers = jnp.take_along_axis(batch.option_words[:, :-1], lanes[..., None], axis=2)
    rewards = rollout_rewards(encoder, cache, jnp.moveaxis(answers, 2, 0), reciprocal_rank)

    later = jnp.triu(jnp.ones((1, rounds - 1, rounds), bool), k=1)
    later &= (batch.targets != NONE)[:, None, :]
    advantage = history_advantage(rewards[:, :, 0], rewards[:, :, 1:], weights, later)
    return jnp.pad(advantage, [(0, 0), (0, 1)])


def game_advantages(model: Guesser, params: Params, batch: Batch, hast: HastSettings) -> jax.Array:
    """Each game's advantage [B, 1], the mean over its pairs. Only the last guess is rewarded."""
    if hast.control == "no_advantage":
        return jnp.zeros(batch.targets.shape)
    games, asked = batch.games, jnp.asarray(batch.dialogs.round_mask)
    assert games is not None
    inputs, objects = model.bind(jax.lax.stop_gradient({"params": params})).inputs(batch)

    def reciprocal_rank(output: jax.Array, _: jax.Array) -> jax.Array:
        scores = model.object_scores(output, objects, batch.options[:, 0])
        return 1.0 / rank_of(scores, jnp.maximum(batch.targets[:, 0], 0))

    encoder = Applied(model.encoder, params["encoder"])
    shares = jnp.broadcast_to(games.answer_shares, (*asked.shape, len(games.answer_shares)))
    lanes, weights = _lanes(jnp.log(shares), jnp.asarray(games.answers), hast)
    answers = jnp.asarray(games.answer_words)[jnp.moveaxis(lanes, 2, 0)]
    rewards = rollout_rewards(encoder, encoder.cache(inputs)[0], answers, reciprocal_rank)

    pairs = asked.sum(axis=1, keepdims=True)
    last = jnp.arange(asked.shape[1] + 1)[None] == pairs
    later = asked[..., None] & last[:, None]
    advantage = history_advantage(rewards[:, :, 0], rewards[:, :, 1:], weights, later)
    return advantage.sum(axis=1, keepdims=True) / jnp.maximum(pairs, 1)


def _lanes(scores: jax.Array, true: jax.Array, hast: HastSettings) -> tuple[jax.Array, jax.Array]:
    """The answer of each lane [..., 1 + K], and the weights of the K adverse ones.

    The true answer is lane 0 of the same rollout, so that nothing else sets the rewards apart.
    """
    adverse, weights = adverse_answers(scores, true, hast.top_k, hast.renormalize)
    if hast.control == "placebo":
        adverse = jnp.broadcast_to(true[..., None], adverse.shape)
    return jnp.concatenate([true[..., None], adverse], axis=-1), weights
