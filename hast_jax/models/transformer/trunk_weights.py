"""Which slots of a trunk each token and each round's output may see, and which they look at."""

from typing import Any

import jax
import jax.numpy as jnp

from hast_jax.data.batch import Dialogs
from hast_jax.data.trunk import Role, Trunk
from hast_jax.models.encoders.base import Attention
from hast_jax.models.transformer.branches import visible
from hast_jax.models.transformer.layers import Projections


def trunk_mask(trunk: Trunk) -> jax.Array:
    return visible(trunk.context_ends[:, None], trunk.firsts, trunk.ends, trunk.ids.shape[1])


def _in_round(trunk: Trunk) -> jax.Array:
    """Marks the slots [B, T, S] of each round."""
    return trunk.rounds[:, None] == jnp.arange(trunk.forks.shape[2])[:, None]


def output_shares(trunk: Trunk) -> jax.Array:
    """Returns the weights [B, T, S] that average the slots of each round's output."""
    return _normalized(_in_round(trunk) & trunk.read[:, None])


def _normalized(weights: jax.Array) -> jax.Array:
    return weights / jnp.maximum(weights.sum(axis=-1, keepdims=True), 1e-30)


def trunk_attention(dialogs: Dialogs, trunk: Trunk, past: Projections) -> Attention:
    """Returns where the tokens of each round's output look, over all layers and heads.

    Only the report and conversations ask for it, so no other compiled step computes it.
    """

    def of_layer(layer: Projections) -> jax.Array:
        logits = (layer.queries @ layer.keys).astype(jnp.float32) * layer.keys.shape[-2] ** -0.5
        weights = jax.nn.softmax(logits, where=trunk_mask(trunk)[:, None])
        return jnp.einsum("bts,bhsk->btk", output_shares(trunk), weights)

    looks = jax.lax.map(of_layer, jax.lax.stop_gradient(past)).sum(axis=0)

    def along(starts: Any, counts: Any, width: int) -> jax.Array:
        places = jnp.arange(width)
        own = jnp.take_along_axis(looks, starts[..., None] + places, axis=-1, mode="clip")
        return _normalized(own * (places < counts[..., None]))

    is_region, regions = trunk.roles == Role.REGION, None
    if dialogs.regions is not None:
        count = dialogs.regions.mask.shape[1]
        regions = along(jnp.zeros(looks.shape[:2], int), is_region.sum(axis=1)[:, None], count)
    caption = trunk.roles[:, None] == Role.CONTEXT
    rows = jnp.concatenate([caption, _in_round(trunk)[:, :-1]], axis=1)
    history = _normalized(jnp.tril(jnp.einsum("btk,brk->btr", looks, rows)))
    starts = jnp.argmax(_in_round(trunk), axis=-1)
    words = along(starts, dialogs.questions.lengths, dialogs.questions.tokens().shape[-1])
    return Attention(regions, history, words)
