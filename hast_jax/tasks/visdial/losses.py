"""The forward pass of a batch of VisDial's dialogs, and the loss of the re-ranker."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from hast_jax.core.padding import NONE, PAD, Array
from hast_jax.data.batch import Batch, EncoderInputs
from hast_jax.errors import UserError
from hast_jax.hast.advantage import true_options
from hast_jax.hast.sequence import Alternatives
from hast_jax.models.network import Network, Params
from hast_jax.objectives.forward import Forward, Later, StepKeys
from hast_jax.objectives.losses import n_pair_loss, soft_label_loss
from hast_jax.objectives.terms import LossTerm


class DialogForward(Forward):
    def __init__(self, model: Network, params: Params, batch: Batch, keys: StepKeys) -> None:
        super().__init__(model, params, batch, keys)
        self._inputs = EncoderInputs(batch.dialogs, self.model.embeddings)
        self.encoding = encoding = self.model.encode(batch.dialogs, train=True)
        if model.encodes_answers:
            self._candidates = vectors = self.model.encode_answers(batch.answers)
            self._scores = self.model.scorer.scores(encoding.context, vectors, batch.options)
            self.stage_one_loss = _label_loss(self._scores, self.targets, batch.relevances)
            return
        # This is the Synergistic paper's Eq. 14.
        likelihood = self.model.reply_scores(encoding, batch.true_replies, train=True)[..., 0]
        self.stage_one_loss = jnp.where(self.targets != NONE, -likelihood, 0.0)
        if batch.replies is not None:  # They only choose stage two's options, without a gradient.
            frozen, encoding = jax.lax.stop_gradient(({"params": params}, encoding))
            self._scores = model.bind(frozen).reply_scores(encoding, batch.replies)

    def by_round(self, values: jax.Array) -> jax.Array:
        return jnp.pad(values, [(0, 0), (0, 1)])

    def _alternatives(self, outputs: jax.Array) -> Alternatives:
        if self.batch.option_words is None:
            raise UserError("A loss term that calls rollouts must set uses_rollouts = True.")

        def score(output: jax.Array, round_index: jax.Array) -> jax.Array:
            return self._later(self._candidates, output, round_index).scores

        words = jnp.asarray(self.batch.option_words)
        return Alternatives.of_options(score, outputs, words, self.targets)

    def _later(self, candidates: jax.Array, output: jax.Array, round_index: jax.Array) -> Later:
        options = jnp.asarray(self.batch.options)[:, round_index]
        scores = self.model.scorer.scores(output, candidates, options)
        return Later(output, scores, self.targets[:, round_index])

    def stage_two_loss(self) -> jax.Array:
        """Returns Synergistic Eq. 10-11. A dialog's draw ignores its batch and its device."""
        batch = self.batch

        def draw(dialog: jax.Array, scores: jax.Array, targets: jax.Array) -> Any:
            key = jax.random.fold_in(self.keys.sampling, dialog)
            return self.model.reranker.training_set(key, scores, targets)

        scores, targets = jax.lax.stop_gradient(self._scores), self.targets.clip(0)
        # A copy of the true answer is no wrong one, so it becomes an option that does not exist.
        words = jnp.asarray(batch.option_words)
        copies = true_options(words, targets) & (jnp.arange(scores.shape[-1]) != targets[..., None])
        scores = jnp.where(copies, -jnp.inf, scores)
        words = jnp.where(copies[..., None], PAD, words)
        chosen, places = jax.vmap(draw)(jnp.asarray(batch.ids), scores, targets)
        relevances = batch.relevances
        if relevances is not None:
            relevances = jnp.take_along_axis(jnp.where(copies, 0, relevances), chosen, axis=-1)
        words = jnp.take_along_axis(words, chosen[..., None], axis=2)
        if relevances is None:  # A round whose set lacks the true option has no loss.
            words = jnp.where((places == NONE)[..., None, None], PAD, words)
        first = jnp.take_along_axis(scores, chosen, axis=-1)
        second = self.model.rerank(batch.dialogs, self.encoding, words, first, train=True)
        return _label_loss(second, jnp.where(self.targets == NONE, NONE, places), relevances)


@dataclasses.dataclass(frozen=True, kw_only=True)
class StageTwo(LossTerm):
    uses_reranker: ClassVar[bool] = True

    def __call__(self, forward: Any) -> jax.Array:
        return forward.stage_two_loss()


def _label_loss(scores: jax.Array, targets: jax.Array, relevances: Array | None) -> jax.Array:
    if relevances is None:
        return n_pair_loss(scores, targets)
    return soft_label_loss(scores, jnp.asarray(relevances))
