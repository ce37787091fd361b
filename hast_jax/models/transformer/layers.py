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
    """What attention made of S tokens, as [layers, B, heads, S, head width]."""

    queries: Any  # Only maps of the attention need them, so they may be None.
    keys: jax.Array  # Their last two axes are swapped, as their product needs them.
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
        queries, keys, values = by_head.transpose(2, 0, 3, 1, 4)
        own = Projections(queries, keys.mT, values)
        attended = self._attend(own, past, sight).reshape(tokens.shape)
        tokens = after(tokens + drop(dense(sizes.width, name="attended")(attended)))

        before, after = around("mlp_norm")
        inner = gelu(dense(sizes.inner_width, name="widen")(before(tokens)))
        return after(tokens + drop(dense(sizes.width, name="narrow")(inner))), own

    def _attend(self, own: Projections, past: Projections | None, sight: Sight) -> jax.Array:
        """Keeps earlier and own tokens apart, and divides by the weights' sum last.

        `jax.nn.dot_product_attention` would copy the earlier keys once more and divide each weight,
        which makes a branch slower on a CPU.
        """
        sums_in = jnp.promote_types(own.keys.dtype, jnp.float32)
        precision = "default" if self.arithmetic.bfloat16 else "highest"
        product = functools.partial(jnp.einsum, precision=precision, preferred_element_type=sums_in)
        sources = [(own.keys, own.values)]
        if past is not None and sight.rows is not None:
            sources.insert(
                0, (take_rows(past.keys, sight.rows), take_rows(past.values, sight.rows))
            )
        scale = own.queries.shape[-1] ** -0.5
        logits = [product("bhqd,bhdk->bhqk", own.queries, keys) * scale for keys, _ in sources]
        if sight.mask is not None:
            biases = jnp.where(sight.mask, 0.0, _UNSEEN)[:, None]
            by_source = jnp.split(biases, [part.shape[-1] for part in logits[:-1]], axis=-1)
            logits = list(map(jnp.add, logits, by_source, strict=True))
        highest = functools.reduce(jnp.maximum, (part.max(-1, keepdims=True) for part in logits))
        sums = totals = jnp.zeros(())
        for part, (_, values) in zip(logits, sources, strict=True):
            weights = jnp.exp(part - jax.lax.stop_gradient(highest))
            sums += product("bhqk,bhkd->bhqd", self.arithmetic.as_operand(weights), values)
            totals += weights.sum(axis=-1, keepdims=True)
        return (sums / totals).swapaxes(1, 2)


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
