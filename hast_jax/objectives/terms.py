"""The losses of every phase."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from hast_jax.data.batch import Batch
from hast_jax.hast.advantage import true_options
from hast_jax.models.encoders.base import Encoding
from hast_jax.models.heads.reranker import training_set
from hast_jax.models.network import Network, Params
from hast_jax.models.text.lstm.plan import Array
from hast_jax.objectives.forward import game_advantages, round_advantages
from hast_jax.recipes.settings import HastSettings
from hast_jax.tasks.guesswhat.model import Guesser
from hast_jax.tasks.visdial.model import Ranker
from hast_jax.text.tokenizer import PAD
from hast_jax.tfds_builders.records import NONE


@dataclasses.dataclass(frozen=True)
class Objective:
    """What a phase adds to stage one's loss. Dense labels come with the batch."""

    rerank: bool = False
    hast: HastSettings | None = None


class StepKeys(NamedTuple):
    dropout: jax.Array
    sampling: jax.Array  # the same on every device


def n_pair_loss(scores: jax.Array, targets: jax.Array) -> jax.Array:
    """-log p(true answer) for each round, which is the N-pair loss; 0 where there is no target."""
    labelled = targets != NONE
    log_probabilities = jax.nn.log_softmax(jnp.where(labelled[..., None], scores, 0.0))
    true = jnp.take_along_axis(log_probabilities, jnp.maximum(targets, 0)[..., None], axis=-1)
    return jnp.where(labelled, -true[..., 0], 0.0)


def soft_label_loss(scores: jax.Array, relevances: jax.Array) -> jax.Array:
    """The Synergistic paper's Eq. 11 with relevances as labels; 0 where none is relevant."""
    total = relevances.sum(axis=-1, keepdims=True)
    log_probabilities = jax.nn.log_softmax(jnp.where(total > 0, scores, 0.0))
    labels = relevances / jnp.where(total > 0, total, 1)
    return -jnp.sum(labels * jnp.where(relevances > 0, log_probabilities, 0.0), axis=-1)


def round_losses(
    model: Network, params: Params, batch: Batch, keys: StepKeys, objective: Objective
) -> dict[str, jax.Array]:
    """Each round's `loss` [B, T], and its parts where it has several. A game has one round."""
    if isinstance(model, Guesser):
        return _game_losses(model, params, batch, keys, objective.hast)
    assert isinstance(model, Ranker)
    return _dialog_losses(model, params, batch, keys, objective)


def _game_losses(
    model: Guesser, params: Params, batch: Batch, keys: StepKeys, hast: HastSettings | None
) -> dict[str, jax.Array]:
    [scores] = model.bind({"params": params}, rngs={"dropout": keys.dropout})(batch, train=True)
    loss = n_pair_loss(scores, jnp.asarray(batch.targets))
    if not hast:
        return {"loss": loss}
    advantage = game_advantages(model, params, batch, hast)
    return {"loss": loss * (hast.alpha + advantage), "stage_one_loss": loss, "advantage": advantage}


def _dialog_losses(
    model: Ranker, params: Params, batch: Batch, keys: StepKeys, objective: Objective
) -> dict[str, jax.Array]:
    bound = model.bind({"params": params}, rngs={"dropout": keys.dropout})
    encoding, targets = bound.encode(batch.dialogs, train=True), jnp.asarray(batch.targets)
    if model.settings.generative:
        assert batch.true_replies is not None
        likelihood = bound.reply_scores(encoding, batch.true_replies, train=True)[..., 0]
        stage_one = jnp.where(targets != NONE, -likelihood, 0.0)  # Synergistic Eq. 14
    else:
        assert batch.answers is not None
        vectors = bound.encode_answers(batch.answers)
        scores = model.option_scores(encoding.context, vectors, batch.options)
        stage_one = _label_loss(scores, targets, batch.relevances)

    loss, parts = stage_one, {}
    if hast := objective.hast:
        parts["advantage"] = round_advantages(model, params, batch, vectors, hast)
        # HAST Eq. 11-12. Both terms are multiples of -log p(true answer).
        loss *= hast.alpha + parts["advantage"]
    if objective.rerank:
        if batch.replies is not None:  # They only choose the set, and are too many for a gradient.
            frozen = model.bind(jax.lax.stop_gradient({"params": params}))
            scores = frozen.reply_scores(jax.lax.stop_gradient(encoding), batch.replies)
        parts["stage_two_loss"] = _stage_two_loss(bound, batch, encoding, scores, keys.sampling)
        loss += parts["stage_two_loss"]
    return {"loss": loss, "stage_one_loss": stage_one, **parts} if parts else {"loss": loss}


def _label_loss(scores: jax.Array, targets: jax.Array, relevances: Array | None) -> jax.Array:
    if relevances is None:
        return n_pair_loss(scores, targets)
    return soft_label_loss(scores, jnp.asarray(relevances))


def _stage_two_loss(
    bound: Ranker, batch: Batch, encoding: Encoding, scores: jax.Array, key: jax.Array
) -> jax.Array:
    """Synergistic Eq. 10-11. A dialog's draw does not depend on its batch or its device."""

    def draw(dialog: jax.Array, scores: jax.Array, targets: jax.Array) -> jax.Array:
        sizes = bound.settings.rerank_top, bound.settings.rerank_pool
        return training_set(jax.random.fold_in(key, dialog), scores, targets, *sizes)

    scores, targets = jax.lax.stop_gradient(scores), jnp.maximum(batch.targets, 0)
    assert batch.option_words is not None
    # A copy of the true answer is no wrong one, so it becomes an option that does not exist.
    words = jnp.asarray(batch.option_words)
    copies = true_options(words, targets) & (jnp.arange(scores.shape[-1]) != targets[..., None])
    scores, words = jnp.where(copies, -jnp.inf, scores), jnp.where(copies[..., None], PAD, words)
    chosen = jax.vmap(draw)(jnp.asarray(batch.ids), scores, targets)
    relevances = batch.relevances
    if relevances is not None:
        relevances = jnp.take_along_axis(jnp.where(copies, 0, relevances), chosen, axis=-1)
    true_first = jnp.where(batch.targets == NONE, NONE, 0)
    second = bound.rerank(batch.dialogs, encoding, words, chosen, train=True)
    return _label_loss(second, true_first, relevances)
