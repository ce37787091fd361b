"""The two cross-entropies, on plain arrays."""

import jax
import jax.numpy as jnp
import optax

from hast_jax.core.padding import NONE


def n_pair_loss(scores: jax.Array, targets: jax.Array) -> jax.Array:
    """Returns -log p(true answer) for each round, or 0 where a round has no target."""
    labelled = targets != NONE
    logits = jnp.where(labelled[..., None], scores, 0.0)
    return labelled * optax.softmax_cross_entropy_with_integer_labels(logits, targets.clip(0))


def soft_label_loss(scores: jax.Array, relevances: jax.Array) -> jax.Array:
    """Returns the Synergistic paper's Eq. 11 with relevances as labels, or 0 if all are 0."""
    total = relevances.sum(axis=-1, keepdims=True)
    labels = relevances / jnp.where(total > 0, total, 1)
    return optax.safe_softmax_cross_entropy(jnp.where(total > 0, scores, 0.0), labels)
