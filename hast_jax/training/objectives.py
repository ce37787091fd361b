"""The losses of the two phases."""

import jax
import jax.numpy as jnp

from hast_jax.data.batch import NONE, Batch, EncoderInputs
from hast_jax.evaluation.ranking import rank_of
from hast_jax.hast.advantage import adverse_answers, history_advantage
from hast_jax.hast.rollouts import Applied, rollout_rewards
from hast_jax.models.candidates import score_options
from hast_jax.models.ranker import Params, Ranker
from hast_jax.settings import HastSettings


def n_pair_loss(scores: jax.Array, targets: jax.Array) -> jax.Array:
    """-log p(true answer) for each round, which is the N-pair loss; 0 where there is no target."""
    labelled = targets != NONE
    log_probabilities = jax.nn.log_softmax(jnp.where(labelled[..., None], scores, 0.0))
    true = jnp.take_along_axis(log_probabilities, jnp.maximum(targets, 0)[..., None], axis=-1)
    return jnp.where(labelled, -true[..., 0], 0.0)


def round_losses(
    model: Ranker, params: Params, batch: Batch, key: jax.Array, hast: HastSettings | None
) -> dict[str, jax.Array]:
    """Each round's `loss` [B, T], and with HAST its two factors."""
    bound = model.bind({"params": params}, rngs={"dropout": key})
    scores, answer_vectors = bound(batch, train=True)
    n_pair = n_pair_loss(scores, jnp.asarray(batch.targets))
    if hast is None:
        return {"loss": n_pair}
    advantage = round_advantages(model, params, batch, answer_vectors, hast)
    # Eq. 11-12. Both terms are multiples of -log p(true answer).
    return {"loss": (hast.alpha + advantage) * n_pair, "n_pair": n_pair, "advantage": advantage}


def round_advantages(
    model: Ranker, params: Params, batch: Batch, answer_vectors: jax.Array, hast: HastSettings
) -> jax.Array:
    """The mean history advantage of each round [B, T]: Algorithm 1, lines 2-8. No gradient."""
    assert batch.answers is not None
    options, targets = jnp.asarray(batch.options), jnp.maximum(batch.targets, 0)
    rounds = targets.shape[1]
    if rounds == 1:
        return jnp.zeros(targets.shape)
    answer_vectors = jax.lax.stop_gradient(answer_vectors)

    def reciprocal_rank(output: jax.Array, round_index: jax.Array) -> jax.Array:
        scores = score_options(output, answer_vectors, options[:, round_index])
        return 1.0 / rank_of(scores, targets[:, round_index])

    encoder = Applied(model.encoder, params["encoder"])
    cache, outputs = encoder.cache(EncoderInputs(batch.dialogs, params["embeddings"]))
    scores = score_options(outputs[:, :-1], answer_vectors, options[:, :-1])
    adverse, weights = adverse_answers(scores, targets[:, :-1], hast.top_k, hast.renormalize)

    # The true answer is lane 0 of the same rollout, so that nothing else sets the rewards apart.
    lanes = jnp.concatenate([targets[:, :-1, None], adverse], axis=-1)
    answers = batch.answers.tree.tokens()[jnp.take_along_axis(options[:, :-1], lanes, axis=-1)]
    rewards = rollout_rewards(encoder, cache, jnp.moveaxis(answers, 2, 0), reciprocal_rank)

    later = jnp.triu(jnp.ones((1, rounds - 1, rounds), bool), k=1)
    later &= (batch.targets != NONE)[:, None, :]
    advantage = history_advantage(rewards[:, :, 0], rewards[:, :, 1:], weights, later)
    return jnp.pad(advantage, [(0, 0), (0, 1)])
