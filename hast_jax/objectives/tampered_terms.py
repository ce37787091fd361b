"""Loss terms whose gradient flows through rollouts with one wrong answer in the history."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from hast_jax.core.keys import at_least
from hast_jax.objectives.forward import Forward, Later
from hast_jax.objectives.losses import n_pair_loss
from hast_jax.objectives.terms import LossTerm

_IMPOSSIBLE = -1e9  # It gives a probability of 0 as -inf does, and can be subtracted from itself.


class _Prediction(NamedTuple):
    loss: jax.Array  # [...] stage one's
    log_probabilities: jax.Array  # [..., N]

    @classmethod
    def of(cls, later: Later) -> _Prediction:
        scores = jnp.maximum(later.scores, _IMPOSSIBLE)
        return cls(n_pair_loss(scores, later.targets), jax.nn.log_softmax(scores))


@dataclasses.dataclass(frozen=True, kw_only=True)
class _TamperedTerm(LossTerm):
    """A round's loss is the mean over its likeliest wrong answers and over the later rounds."""

    uses_rollouts: ClassVar[bool] = True
    wrong_answers: int = at_least(1, default=1)

    def __call__(self, forward: Forward) -> jax.Array:
        rollouts = forward.rollouts(_Prediction.of, self.wrong_answers, True, gradient=True)
        # Otherwise a model could close the gap by doing worse with the true history.
        true = jax.lax.stop_gradient(jax.tree.map(lambda own: own[:, :, None], rollouts.true))
        return forward.by_round(rollouts.mean(self._loss(true, rollouts.tampered)))

    def _loss(self, true: _Prediction, tampered: _Prediction) -> jax.Array:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tampered(_TamperedTerm):
    """Stage one's loss after a wrong answer."""

    def _loss(self, true: _Prediction, tampered: _Prediction) -> jax.Array:
        return tampered.loss


@dataclasses.dataclass(frozen=True, kw_only=True)
class Margin(_TamperedTerm):
    """What a wrong answer adds to stage one's loss, beyond `margin`."""

    margin: float = at_least(0, default=0.1)

    def _loss(self, true: _Prediction, tampered: _Prediction) -> jax.Array:
        return jax.nn.relu(tampered.loss - true.loss - self.margin)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Consistency(_TamperedTerm):
    """The KL divergence of the prediction after a wrong answer from that after the true one."""

    def _loss(self, true: _Prediction, tampered: _Prediction) -> jax.Array:
        gaps = true.log_probabilities - tampered.log_probabilities
        return jnp.sum(jnp.exp(true.log_probabilities) * gaps, axis=-1)
