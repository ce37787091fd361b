"""The one ranking routine, behind metrics, submissions and HAST's reward."""

import jax
import jax.numpy as jnp


def rank_of(scores: jax.Array, option: jax.Array) -> jax.Array:
    """Returns the rank, from 1, of `option` [...] among `scores` [..., N].

    NaN comes last. Ties go by position, so the options' order must not tell which is true;
    `tasks/visdial/option_order.py` sees to that.
    """
    scores = jnp.where(jnp.isnan(scores), -jnp.inf, scores)
    own = jnp.take_along_axis(scores, option[..., None], axis=-1)
    position = jnp.broadcast_to(jnp.arange(scores.shape[-1]), scores.shape)
    ahead = (scores > own) | ((scores == own) & (position < option[..., None]))
    return 1 + ahead.sum(axis=-1)


def all_ranks(scores: jax.Array) -> jax.Array:
    """Returns every option's rank [..., N]."""

    def rank(option: jax.Array) -> jax.Array:
        return rank_of(scores, jnp.broadcast_to(option, scores.shape[:-1]))

    return jnp.moveaxis(jax.lax.map(rank, jnp.arange(scores.shape[-1])), 0, -1)
