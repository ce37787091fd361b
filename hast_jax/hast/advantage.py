"""The history advantage, on plain arrays."""

from typing import Any

import chex
import jax
import jax.numpy as jnp


def says_the_same(option_words: Any, true_words: Any) -> Any:
    """Tells which options [..., N, L] have the word ids of the true answer [..., L].

    Such an option is no wrong answer, since a model reads it as the true one.
    """
    return (option_words == true_words[..., None, :]).all(axis=-1)


def true_options(option_words: jax.Array, targets: jax.Array) -> jax.Array:
    """Marks the option `targets` [...] and its copies among `option_words` [..., N, L]."""
    true_words = jnp.take_along_axis(option_words, targets[..., None, None], axis=-2)
    return says_the_same(option_words, true_words[..., 0, :])


def adverse_answers(
    scores: jax.Array,
    targets: jax.Array,
    top_k: int,
    renormalize: bool = False,
    true: jax.Array | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Returns the likeliest wrong options [..., K] and their weights, the p of Eq. 10.

    Args:
        scores: [..., N] logits, -inf for an option that does not exist.
        targets: [...] the true option.
        top_k: K, capped at N - 1.
        renormalize: whether the K weights sum to 1 or stay a softmax over all N.
        true: [..., N] from `true_options`. By default, only the target is true.
    """
    chex.assert_shape(targets, scores.shape[:-1])
    options = scores.shape[-1]
    true = jnp.arange(options) == targets[..., None] if true is None else true
    wrong_scores = jnp.where(true, -jnp.inf, scores)
    top_scores, top = jax.lax.top_k(wrong_scores, min(top_k, options - 1))
    total = jax.nn.logsumexp(top_scores if renormalize else scores, axis=-1, keepdims=True)
    return top, jnp.where(top_scores == -jnp.inf, 0.0, jnp.exp(top_scores - total))


def rollout_lanes(
    scores: jax.Array,
    targets: jax.Array,
    top_k: int,
    renormalize: bool,
    placebo: bool,
    true: jax.Array | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Returns the option of each lane [..., 1 + K], and the weights of the K adverse ones.

    The true answer is lane 0 of the same rollout, so that nothing else sets the rewards apart.
    A `placebo` keeps the weights of `adverse_answers`, but puts the true answer in every lane.
    """
    adverse, weights = adverse_answers(scores, targets, top_k, renormalize, true)
    if placebo:
        adverse = jnp.broadcast_to(targets[..., None], adverse.shape)
    return jnp.concatenate([targets[..., None], adverse], axis=-1), weights


def history_advantage(
    gold: jax.Array, adverse: jax.Array, weights: jax.Array, later: jax.Array
) -> jax.Array:
    """Returns Eq. 10, averaged over later rounds as in Eq. 11; 0 where there are none.

    Args:
        gold: [..., T] the reward at each round t' under the true history.
        adverse: [..., K, T] the same with each adverse answer in place of the true one.
        weights: [..., K] from `adverse_answers`.
        later: [..., T] the rounds t' that count.
    """
    chex.assert_equal_shape([gold, later])
    chex.assert_shape(adverse, (*weights.shape, gold.shape[-1]))
    advantage = gold - jnp.sum(weights[..., None] * adverse, axis=-2)
    return jnp.sum(advantage, axis=-1, where=later) / jnp.maximum(later.sum(-1), 1)
