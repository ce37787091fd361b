"""Rolling dialogs forward from a changed answer, over any encoder."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# Lanes rolled out together. More go in turns, which keeps memory flat up to k = 99.
MAX_LANES = 10
_STEPS_AT_ONCE = 3


class RolloutEncoder(Protocol):
    """What HAST asks of an encoder. Caches and states are pytrees of its own choosing.

    All three methods run with dropout off. In place of the last two, an encoder may have
    `roll_out(cache, answers)`, which returns all later outputs [K, B, T - 1, T, D] at once.
    """

    def cache(self, inputs: Any) -> tuple[Any, jax.Array]:
        """Returns what rollouts reuse, and each round's output [B, T, D] under the true history."""

    def state_after(self, cache: Any, answers: jax.Array) -> Any:
        """Returns the state [K, B, T - 1, ...] after each round t, had `answers` [K, B, T - 1, L]
        been given there and the true answers before."""

    def step(self, cache: Any, state: Any, round_index: jax.Array) -> tuple[jax.Array, Any]:
        """Returns that round's output [B, D], and the state [B, ...] after its true answer."""


class Applied:
    """A Flax module that has those three methods, with its parameters, as a `RolloutEncoder`.

    Gradients flow through its rollouts only with `gradient=True`.
    """

    def __init__(self, module: nn.Module, params: Any, gradient: bool = False) -> None:
        self.passed: Callable[[Any], Any] = (lambda tree: tree) if gradient else lax.stop_gradient
        self._module, self._variables = module, {"params": self.passed(params)}
        if hasattr(module, "roll_out"):
            self.roll_out = functools.partial(module.apply, self._variables, method="roll_out")

    def cache(self, inputs: Any) -> Any:
        return self._module.apply(self._variables, self.passed(inputs), method="cache")

    def state_after(self, cache: Any, answers: jax.Array) -> Any:
        return self._module.apply(self._variables, cache, answers, method="state_after")

    def step(self, cache: Any, state: Any, round_index: jax.Array) -> Any:
        return self._module.apply(self._variables, cache, state, round_index, method="step")


def rollout_rewards(
    encoder: RolloutEncoder,
    cache: Any,
    answers: jax.Array,
    reward: Callable[[jax.Array, jax.Array], Any],
    wide: bool | None = None,
) -> Any:
    """Returns what `reward` reads out at round t' when lane k's answer was given at round t.

    Each array has the axes [B, T - 1, K, T, ...] for b, t, k and t', and is 0 unless t' > t.

    Args:
        encoder: the model.
        cache: from `encoder.cache`.
        answers: [K, B, T - 1, L] word ids.
        reward: from a round's output [B, D] and its index to any pytree of arrays [B, ...].
        wide: whether several rounds' rollouts advance together. By default they do off a CPU.
    """
    chex.assert_rank(answers, 4)
    lanes, wide = len(answers), jax.default_backend() != "cpu" if wide is None else wide
    turns = -(-lanes // MAX_LANES)
    padded = jnp.pad(answers, [(0, -lanes % turns), (0, 0), (0, 0), (0, 0)])

    def roll_out(answers: jax.Array) -> Any:
        if hasattr(encoder, "roll_out"):
            return _read_out(encoder.roll_out(cache, answers), reward)
        return _step_by_step(encoder, cache, answers, reward, wide)

    rewards = lax.map(roll_out, padded.reshape(turns, -1, *answers.shape[1:]))
    return jax.tree.map(lambda own: jnp.moveaxis(jnp.concatenate(own)[:lanes], 0, 2), rewards)


def _read_out(outputs: jax.Array, reward: Callable[[jax.Array, jax.Array], Any]) -> Any:
    tampered_rounds, rounds = outputs.shape[2:4]
    of_rollout = jax.vmap(reward, (1, 0), 1)
    rewards = jax.vmap(jax.vmap(lambda own: of_rollout(own, jnp.arange(rounds)), 1, 1))(outputs)
    later = np.triu(np.ones((tampered_rounds, rounds), bool), k=1)

    def only_later(own: jax.Array) -> jax.Array:
        return jnp.where(later.reshape(later.shape + (1,) * (own.ndim - 4)), own, 0)

    return jax.tree.map(only_later, rewards)


def _step_by_step(
    encoder: RolloutEncoder,
    cache: Any,
    answers: jax.Array,
    reward: Callable[[jax.Array, jax.Array], Any],
    wide: bool,
) -> Any:
    lanes, dialogs, tampered_rounds, _ = answers.shape
    starts = encoder.state_after(cache, answers)

    def start_at(tampered: jax.Array | int) -> Any:
        return jax.tree.map(lambda leaf: leaf[:, :, tampered], starts)

    def visit(states: Any, pair: jax.Array) -> tuple[Any, Any]:
        tampered, later = pair

        def step_lane(state: Any) -> tuple[Any, Any]:
            output, state = encoder.step(cache, state, later)
            return state, reward(output, later)

        states = lax.cond(later == tampered + 1, lambda: start_at(tampered), lambda: states)
        return jax.vmap(step_lane)(states)

    def run_queue(pairs: jax.Array) -> Any:
        return lax.scan(visit, start_at(0), pairs, unroll=_STEPS_AT_ONCE if wide else 1)[1]

    def in_square(rewards: jax.Array) -> jax.Array:
        shape = lanes, dialogs, tampered_rounds, tampered_rounds + 1, *rewards.shape[3:]
        return jnp.zeros(shape, rewards.dtype).at[:, :, *pairs.T].set(jnp.moveaxis(rewards, 0, 2))

    pairs = _pairs_of_rounds(tampered_rounds)
    if not wide:
        return jax.tree.map(in_square, run_queue(jnp.asarray(pairs)))
    queues = jax.vmap(run_queue)(jnp.asarray(pairs.reshape((tampered_rounds + 1) // 2, -1, 2)))
    return jax.tree.map(lambda own: in_square(jnp.concatenate(own)), queues)


def _pairs_of_rounds(tampered_rounds: int) -> np.ndarray:
    """Lists each tampered round t with each later round t', one rollout after another.

    Each long rollout stands beside a short one, so that the list divides into queues of equal
    length that can advance together. For ten rounds those are five queues of nine steps.
    """
    pairs = np.transpose(np.triu_indices(tampered_rounds + 1, k=1))
    partner = (tampered_rounds - 1 | 1) - pairs[:, 0]
    return pairs[np.argsort(np.minimum(pairs[:, 0], partner), kind="stable")]
