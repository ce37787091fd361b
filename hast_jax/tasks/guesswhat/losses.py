"""The forward pass of a batch of games."""

import jax
import jax.numpy as jnp

from hast_jax.data.batch import Batch
from hast_jax.hast.sequence import Alternatives
from hast_jax.models.network import Network, Params
from hast_jax.objectives.forward import Forward, Later, StepKeys
from hast_jax.objectives.losses import n_pair_loss


class GameForward(Forward):
    """For rollouts, a game of T pairs has T + 1 rounds. Only its last guess counts."""

    def __init__(self, model: Network, params: Params, batch: Batch, keys: StepKeys) -> None:
        super().__init__(model, params, batch, keys)
        self._inputs, self._candidates = self.model.inputs(batch)
        self.encoding = self.model.run_encoder(self._inputs, True)
        self._scores = self.model.guess(batch, self.encoding, self._candidates, train=True)
        self.stage_one_loss = n_pair_loss(self._scores, self.targets)
        self._asked = jnp.asarray(batch.dialogs.round_mask)
        self._pairs = self._asked.sum(axis=1, keepdims=True)

    def by_round(self, values: jax.Array) -> jax.Array:
        return values.sum(axis=1, keepdims=True, where=self._asked) / jnp.maximum(self._pairs, 1)

    def _alternatives(self, outputs: jax.Array) -> Alternatives:
        """A wrong answer weighs as much as the split says it."""
        games, asked = self.batch.extras, self._asked
        by_pair = jnp.log(games.answer_shares), games.answer_words
        scores, words = (jnp.broadcast_to(own, (*asked.shape, *own.shape)) for own in by_pair)
        last = jnp.arange(asked.shape[1] + 1) == self._pairs
        return Alternatives(
            scores, words, jnp.asarray(games.answers), asked[..., None] & last[:, None]
        )

    def _later(self, candidates: jax.Array, output: jax.Array, round_index: jax.Array) -> Later:
        scores = self.model.scorer.scores(output, candidates, self.batch.options[:, 0])
        return Later(output, scores, self.targets[:, 0])
