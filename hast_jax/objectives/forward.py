"""One forward pass over a training batch, which all loss terms of a phase share."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from hast_jax.core.padding import NONE
from hast_jax.core.ranking import rank_of
from hast_jax.data.batch import Batch, EncoderInputs
from hast_jax.errors import UserError
from hast_jax.hast.rollouts import Applied
from hast_jax.hast.sequence import Alternatives, Rollouts, tamper
from hast_jax.models.encoders.base import Encoding
from hast_jax.models.network import Network, Params


class StepKeys(NamedTuple):
    dropout: jax.Array
    sampling: jax.Array  # It is the same on every device.


class Later(NamedTuple):
    """A later round of a rollout, for each dialog."""

    output: jax.Array  # [B, D] the encoder's
    scores: jax.Array  # [B, N] stage one's
    targets: jax.Array  # [B] NONE where the round is padding

    def reciprocal_rank(self) -> jax.Array:
        return 1.0 / rank_of(self.scores, self.targets.clip(0))


class Forward:
    """Each task has a subclass, whose constructor sets the attributes below."""

    encoding: Encoding
    stage_one_loss: jax.Array  # [B, T] the scorer's own loss
    _scores: jax.Array
    _inputs: EncoderInputs
    _candidates: jax.Array

    def __init__(self, model: Network, params: Params, batch: Batch, keys: StepKeys) -> None:
        self.params, self.batch, self.keys = params, batch, keys
        self.model: Any = model.bind({"params": params}, rngs={"dropout": keys.dropout})
        self.targets, self._encoder = jnp.asarray(batch.targets), model.encoder
        self.logged: dict[str, jax.Array] = {}  # The means of these [B, T] go in the run's log.

    @property
    def scores(self) -> jax.Array:
        """Returns stage one's logits [B, T, N]: -inf for absent options, 0 in absent rounds."""
        if self.model.scorer.generative:
            raise UserError("A loss term reads scores, but a generative decoder trains without.")
        return jnp.where(self.targets[..., None] == NONE, 0.0, self._scores)

    def rollouts(
        self,
        read_out: Callable[[Later], Any],
        top_k: int,
        renormalize: bool = False,
        placebo: bool = False,
        gradient: bool = False,
    ) -> Rollouts:
        """Changes each answer in turn, and returns what `read_out` takes from the later rounds."""
        encoder = Applied(self._encoder, self.params.get("encoder", {}), gradient)
        later = functools.partial(self._later, encoder.passed(self._candidates))
        return tamper(
            encoder,
            self._inputs,
            self._alternatives,
            lambda output, round_index: read_out(later(output, round_index)),
            top_k,
            renormalize,
            placebo,
            self.model.arithmetic.wide,
        )

    def by_round(self, values: jax.Array) -> jax.Array:
        """Turns a value for each tampered round [B, S] into one for each scored round [B, T]."""
        raise NotImplementedError

    def _alternatives(self, outputs: jax.Array) -> Alternatives:
        raise NotImplementedError

    def _later(self, candidates: jax.Array, output: jax.Array, round_index: jax.Array) -> Later:
        raise NotImplementedError
