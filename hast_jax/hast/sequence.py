"""Algorithm 1's advantages for a batch of dialogs, from any encoder and any way of scoring."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from hast_jax.core.ranking import rank_of
from hast_jax.hast.advantage import history_advantage, rollout_lanes, true_options
from hast_jax.hast.rollouts import RolloutEncoder, rollout_rewards


def history_advantages(
    encoder: RolloutEncoder,
    inputs: Any,
    score: Callable[[jax.Array, jax.Array], jax.Array],
    option_words: jax.Array,
    targets: jax.Array,
    top_k: int = 5,
    renormalize: bool = False,
    placebo: bool = False,
) -> jax.Array:
    """Each round's mean advantage [B, T] over the later rounds, without a gradient.

    Args:
        encoder: the model.
        inputs: what `encoder.cache` takes.
        score: from a round's output [B, D] and its index to its options' logits [B, N].
        option_words: [B, T, N, L] word ids.
        targets: [B, T] the true options; negative in rounds that are padding.
        top_k, renormalize, placebo: as in `rollout_lanes`.
    """
    real, targets, rounds = targets >= 0, jnp.maximum(targets, 0), targets.shape[1]
    if rounds == 1:
        return jnp.zeros(targets.shape)

    def reciprocal_rank(output: jax.Array, round_index: jax.Array) -> jax.Array:
        return 1.0 / rank_of(score(output, round_index), targets[:, round_index])

    cache, outputs = encoder.cache(inputs)
    scores = jax.vmap(score, (1, 0), 1)(outputs[:, :-1], jnp.arange(rounds - 1))
    scores = jax.lax.stop_gradient(scores)
    true = true_options(option_words[:, :-1], targets[:, :-1])
    lanes, weights = rollout_lanes(scores, targets[:, :-1], top_k, renormalize, placebo, true)
    answers = jnp.take_along_axis(option_words[:, :-1], lanes[..., None], axis=2)
    rewards = rollout_rewards(encoder, cache, jnp.moveaxis(answers, 2, 0), reciprocal_rank)

    later = jnp.triu(jnp.ones((1, rounds - 1, rounds), bool), k=1) & real[:, None, :]
    advantage = history_advantage(rewards[:, :, 0], rewards[:, :, 1:], weights, later)
    return jnp.pad(advantage, [(0, 0), (0, 1)])
