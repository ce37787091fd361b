"""HAST's rollouts and rewards for the two data sets: Algorithm 1, lines 2-8. No gradient."""

import jax
import jax.numpy as jnp

from hast_jax.core.ranking import rank_of
from hast_jax.data.batch import Batch, EncoderInputs
from hast_jax.hast.advantage import history_advantage, rollout_lanes
from hast_jax.hast.rollouts import Applied, rollout_rewards
from hast_jax.hast.sequence import history_advantages
from hast_jax.models.network import Params
from hast_jax.recipes.settings import HastSettings
from hast_jax.tasks.guesswhat.model import Guesser
from hast_jax.tasks.visdial.model import Ranker


def round_advantages(
    model: Ranker, params: Params, batch: Batch, answer_vectors: jax.Array, hast: HastSettings
) -> jax.Array:
    """The mean history advantage of each round [B, T]."""
    if hast.control == "no_advantage":
        return jnp.zeros(batch.targets.shape)
    options, answer_vectors = jnp.asarray(batch.options), jax.lax.stop_gradient(answer_vectors)
    return history_advantages(
        Applied(model.encoder, params["encoder"]),
        EncoderInputs(batch.dialogs, params["embeddings"]),
        lambda output, t: model.option_scores(output, answer_vectors, options[:, t]),
        jnp.asarray(batch.option_words),
        jnp.asarray(batch.targets),
        *_choice(hast),
    )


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
    lanes, weights = rollout_lanes(jnp.log(shares), jnp.asarray(games.answers), *_choice(hast))
    answers = jnp.asarray(games.answer_words)[jnp.moveaxis(lanes, 2, 0)]
    rewards = rollout_rewards(encoder, encoder.cache(inputs)[0], answers, reciprocal_rank)

    pairs = asked.sum(axis=1, keepdims=True)
    last = jnp.arange(asked.shape[1] + 1)[None] == pairs
    later = asked[..., None] & last[:, None]
    advantage = history_advantage(rewards[:, :, 0], rewards[:, :, 1:], weights, later)
    return advantage.sum(axis=1, keepdims=True) / jnp.maximum(pairs, 1)


def _choice(hast: HastSettings) -> tuple[int, bool, bool]:
    return hast.top_k, hast.renormalize, hast.control == "placebo"
