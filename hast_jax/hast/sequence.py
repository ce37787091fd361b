"""Algorithm 1's tampered dialogs and advantages, from any encoder and any way of scoring."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from hast_jax.core.ranking import rank_of
from hast_jax.hast.advantage import history_advantage, rollout_lanes, true_options
from hast_jax.hast.rollouts import RolloutEncoder, rollout_rewards

Score = Callable[[jax.Array, jax.Array], jax.Array]


class Alternatives(NamedTuple):
    """What could have been answered in each of the S rounds that can be tampered with."""

    scores: jax.Array  # [B, S, N] logits, which choose and weigh the wrong answers
    words: jax.Array  # [B, S, N, L]
    targets: jax.Array  # [B, S] the true answer's place
    later: jax.Array  # [B, S, S + 1] the rounds in which a change of that answer counts

    @classmethod
    def of_options(
        cls, score: Score, outputs: jax.Array, option_words: jax.Array, targets: jax.Array
    ) -> Alternatives:
        """Takes each round's own options, as `history_advantages` describes them."""
        rounds = targets.shape[1]
        scores = jax.vmap(score, (1, 0), 1)(outputs, jnp.arange(rounds))[:, :-1]
        later = jnp.triu(jnp.ones((1, rounds - 1, rounds), bool), k=1) & (targets >= 0)[:, None]
        return cls(scores, option_words[:, :-1], jnp.maximum(targets[:, :-1], 0), later)


class Rollouts(NamedTuple):
    """What was read out in round t' after the answer of round t was, or was not, changed."""

    true: Any  # [B, S, S + 1, ...] with the true answer, by t and t'
    tampered: Any  # [B, S, K, S + 1, ...] with each of the K likeliest wrong answers
    weights: jax.Array  # [B, S, K] the probabilities of those answers
    later: jax.Array  # [B, S, S + 1] the rounds t' that count

    def advantages(self) -> jax.Array:
        """Returns Eq. 10-11 [B, S], if a reward was read out."""
        return history_advantage(self.true, self.tampered, self.weights, self.later)

    def mean(self, values: jax.Array) -> jax.Array:
        """Averages `values`, shaped as `tampered`, over wrong answers and later rounds: [B, S]."""
        return -history_advantage(jnp.zeros(self.later.shape), values, self.weights, self.later)


def tamper(
    encoder: RolloutEncoder,
    inputs: Any,
    alternatives: Callable[[jax.Array], Alternatives],
    read_out: Callable[[jax.Array, jax.Array], Any],
    top_k: int,
    renormalize: bool,
    placebo: bool,
    wide: bool | None = None,
) -> Rollouts:
    """Rolls out each round's true answer and its likeliest wrong ones.

    `alternatives` gets the outputs [B, T, D] under the true history. The other arguments are
    those of `rollout_lanes` and `rollout_rewards`.
    """
    cache, outputs = encoder.cache(inputs)
    scores, words, targets, later = jax.lax.stop_gradient(alternatives(outputs))
    true = true_options(words, targets)
    lanes, weights = rollout_lanes(scores, targets, top_k, renormalize, placebo, true)
    if targets.size:
        answers = jnp.moveaxis(jnp.take_along_axis(words, lanes[..., None], axis=2), 2, 0)
        values = rollout_rewards(encoder, cache, answers, read_out, wide)
    else:  # Dialogs of one round have no history to change.
        like = read_out(outputs[:, 0], jnp.asarray(0))
        values = jax.tree.map(lambda own: jnp.zeros((*lanes.shape, 1, *own.shape[1:])), like)
    kept = jax.tree.map(lambda own: own[:, :, 0], values)
    return Rollouts(kept, jax.tree.map(lambda own: own[:, :, 1:], values), weights, later)


def history_advantages(
    encoder: RolloutEncoder,
    inputs: Any,
    score: Score,
    option_words: jax.Array,
    targets: jax.Array,
    top_k: int = 5,
    renormalize: bool = False,
    placebo: bool = False,
) -> jax.Array:
    """Returns each round's mean advantage [B, T] over the later rounds, without a gradient.

    Args:
        encoder: the model.
        inputs: what `encoder.cache` takes.
        score: from a round's output [B, D] and its index to its options' logits [B, N].
        option_words: [B, T, N, L] word ids.
        targets: [B, T] the true options; negative in rounds that are padding.
        top_k, renormalize, placebo: as in `rollout_lanes`.
    """
    option_words, targets = jnp.asarray(option_words), jnp.asarray(targets)

    def alternatives(outputs: jax.Array) -> Alternatives:
        return Alternatives.of_options(score, outputs, option_words, targets)

    def reward(output: jax.Array, round_index: jax.Array) -> jax.Array:
        return 1.0 / rank_of(score(output, round_index), jnp.maximum(targets[:, round_index], 0))

    rollouts = tamper(encoder, inputs, alternatives, reward, top_k, renormalize, placebo)
    return jnp.pad(rollouts.advantages(), [(0, 0), (0, 1)])
