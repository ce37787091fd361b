"""The transformer's layers. A caller gives the mask, and may give earlier keys and values."""

import dataclasses
import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.models.layers.arithmetic import Arithmetic, take_rows

_UNSEEN = -1e9


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    width: int
    depth: int
    heads: int
    inner_width: int
    epsilon: float
    norm_first: bool = False  # BERT normalises after each residual sum, and later families before.


class Projections(NamedTuple):
    """What attention made of some tokens. Each is [layers, B, S, heads, head width]."""

    queries: Any  # Only maps of the attention need them, so they may be None.
    keys: jax.Array
    values: jax.Array


class Sight(NamedTuple):
    """What each of a row's Q tokens attends to: P earlier tokens, if any, and then the Q."""

    mask: jax.Array | None = None  # [B, Q, P + Q]; without it, every token sees every other
    rows: jax.Array | None = None  # [B] the row of the earlier tokens that each row continues


def gelu(values: jax.Array) -> jax.Array:
    """JAX's exact form goes through erfc, which takes a CPU over twice as long."""
    return values * (0.5 + 0.5 * jax.lax.erf(values * 0.5**0.5))


class Layer(nn.Module):
    architecture: Architecture
    arithmetic: Arithmetic
    dropout: float

    @nn.compact
    def __call__(
        self, tokens: jax.Array, past: Projections | None, sight: Sight
    ) -> tuple[jax.Array, Projections]:
        sizes, dense = self.architecture, self.arithmetic.dense
        drop = nn.Dropout(self.dropout, deterministic=False)

        def around(name: str) -> tuple[Any, Any]:
            """Returns what comes before a sublayer, and what comes after its residual sum."""
            norm = nn.LayerNorm(sizes.epsilon, name=name)
            return (norm, jnp.asarray) if sizes.norm_first else (jnp.asarray, norm)

        before, after = around("attention_norm")
        projected = dense(3 * sizes.width, name="projections")(before(tokens))
        by_head = self.arithmetic.as_operand(projected).reshape(
            *tokens.shape[:2], 3, sizes.heads, -1
        )
        own = Projections(*jnp.unstack(by_head, axis=2))
        attended = self._attend(own, past, sight).reshape(tokens.shape)
        tokens = after(tokens + drop(dense(sizes.width, name="attended")(attended)))

        before, after = around("mlp_norm")
        inner = gelu(dense(sizes.inner_width, name="widen")(before(tokens)))
        return after(tokens + drop(dense(sizes.width, name="narrow")(inner))), own

    def _attend(self, own: Projections, past: Projections | None, sight: Sight) -> jax.Array:
        keys, values = own.keys, own.values
        if past is not None and sight.rows is not None:
            keys = jnp.concatenate([take_rows(past.keys, sight.rows), keys], axis=1)
            values = jnp.concatenate([take_rows(past.values, sight.rows), values], axis=1)
        logits_type = jnp.promote_types(keys.dtype, jnp.float32)
        precision = "default" if self.arithmetic.bfloat16 else "highest"
        product = functools.partial(
            jnp.einsum, precision=precision, preferred_element_type=logits_type
        )
        logits = product("bqhd,bkhd->bhqk", own.queries, keys) * keys.shape[-1] ** -0.5
        if sight.mask is not None:
            logits += jnp.where(sight.mask, 0.0, _UNSEEN)[:, None]
        # `jax.nn.dot_product_attention` divides each weight, which costs a CPU a tenth of a layer.
        weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True)))
        sums = product("bhqk,bkhd->bhqd", self.arithmetic.as_operand(weights), values)
        return (sums / weights.sum(axis=-1, keepdims=True)).swapaxes(1, 2)


class Transformer(nn.Module):
    """Each weight has a leading axis of layers, so that one compiled layer serves them all."""

    architecture: Architecture
    arithmetic: Arithmetic = Arithmetic()
    dropout: float = 0.0

    @nn.compact
    def __call__(
        self, tokens: jax.Array, past: Projections | None = None, sight: Sight | None = None
    ) -> tuple[jax.Array, Projections]:
        """Reads `tokens` [B, Q, width], which may continue the tokens that `past` came from."""
        layers = nn.scan(
            Layer,
            variable_axes={"params": 0},
            split_rngs={"params": True, "dropout": True},
            in_axes=(0, nn.broadcast),
            length=self.architecture.depth,
        )(self.architecture, self.arithmetic, self.dropout, name="layers")
        return layers(tokens, past, sight or Sight())
