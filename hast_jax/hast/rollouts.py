"""Rolling dialogs forward from a changed answer, over any encoder."""

from collections.abc import Callable
from typing import Any, Protocol

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from hast_jax.step_shape import is_wide, unrolled

# Lanes rolled out together. More go in turns, which keeps memory flat up to k = 99.
MAX_LANES = 10
_STEPS_AT_ONCE = 3


class RolloutEncoder(Protocol):
    """What HAST asks of an encoder. Caches and states are pytrees of its own choosing.

    All three run with dropout off and need no gradient.
    """

    def cache(self, inputs: Any) -> tuple[Any, jax.Array]:
        """What rollouts reuse, and each round's output [B, T, D] under the true history."""

    def state_after(self, cache: Any, answers: jax.Array) -> Any:
        """The state [K, B, T - 1, ...] after each round t if `answers` [K, B, T - 1, L] was
        given there, and the true ones before."""

    def step(self, cache: Any, state: Any, round_index: jax.Array) -> tuple[jax.Array, Any]:
        """That round's output [B, D], and the state [B, ...] after its true answer."""


class Applied:
    """A Flax module that has those three methods, with its parameters, as a `RolloutEncoder`."""

    def __init__(self, module: nn.Module, params: Any) -> None:
        self._module, self._variables = module, {"params": lax.stop_gradient(params)}

    def cache(self, inputs: Any) -> Any:
        return self._module.apply(self._variables, lax.stop_gradient(inputs), method="cache")

    def state_after(self, cache: Any, answers: jax.Array) -> Any:
        return self._module.apply(self._variables, cache, answers, method="state_after")

    def step(self, cache: Any, state: Any, round_index: jax.Array) -> Any:
        return self._module.apply(self._variables, cache, state, round_index, method="step")


def rollout_rewards(
    encoder: RolloutEncoder,
    cache: Any,
    answers: jax.Array,
    reward: Callable[[jax.Array, jax.Array], jax.Array],
) -> jax.Array:
    """Rewards [B, T - 1, K, T] at round t' with lane k's answer at round t; 0 unless t' > t.

    Args:
        encoder: the model.
        cache: from `encoder.cache`.
        answers: [K, B, T - 1, L] word ids.
        reward: from a round's output [B, D] and its index to a reward [B].
    """
    chex.assert_rank(answers, 4)
    lanes = len(answers)
    turns = -(-lanes // MAX_LANES)
    padded = jnp.pad(answers, [(0, -lanes % turns), (0, 0), (0, 0), (0, 0)])
    rewards = lax.map(
        lambda answers: _roll_out(encoder, cache, answers, reward),
        padded.reshape(turns, -1, *answers.shape[1:]),
    )
    return jnp.moveaxis(jnp.concatenate(rewards)[:lanes], 0, 2)


def _roll_out(
    encoder: RolloutEncoder,
    cache: Any,
    answers: jax.Array,
    reward: Callable[[jax.Array, jax.Array], jax.Array],
) -> jax.Array:
    lanes, dialogs, tampered_rounds, _ = answers.shape
    starts = encoder.state_after(cache, answers)

    def start_at(tampered: jax.Array | int) -> Any:
        return jax.tree.map(lambda leaf: leaf[:, :, tampered], starts)

    def visit(states: Any, pair: jax.Array) -> tuple[Any, jax.Array]:
        tampered, later = pair

        def step_lane(state: Any) -> tuple[Any, jax.Array]:
            output, state = encoder.step(cache, state, later)
            return state, reward(output, later)

        states = lax.cond(later == tampered + 1, lambda: start_at(tampered), lambda: states)
        return jax.vmap(step_lane)(states)

    def run_queue(pairs: jax.Array) -> jax.Array:
        return lax.scan(visit, start_at(0), pairs, unroll=unrolled(_STEPS_AT_ONCE))[1]

    pairs = _pairs_of_rounds(tampered_rounds)
    if is_wide():
        queues = pairs.reshape((tampered_rounds + 1) // 2, -1, 2)
        rewards = jnp.concatenate(jax.vmap(run_queue)(jnp.asarray(queues)))
    else:
        rewards = run_queue(jnp.asarray(pairs))
    square = jnp.zeros((lanes, dialogs, tampered_rounds, tampered_rounds + 1), rewards.dtype)
    return square.at[:, :, *pairs.T].set(jnp.moveaxis(rewards, 0, -1))


def _pairs_of_rounds(tampered_rounds: int) -> np.ndarray:
    """Lists each tampered round t with each later round t', one rollout after another.

    Each long rollout stands beside a short one, so that the list divides into queues of equal
    length that can advance together. For ten rounds those are five queues of nine steps.
    """
    pairs = np.transpose(np.triu_indices(tampered_rounds + 1, k=1))
    partner = (tampered_rounds - 1 | 1) - pairs[:, 0]
    return pairs[np.argsort(np.minimum(pairs[:, 0], partner), kind="stable")]
