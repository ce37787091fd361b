"""The transformer's layers. A caller gives the mask, and may give earlier keys and values."""

import dataclasses
import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.core.padding import Array
from hast_jax.models.layers.arithmetic import Arithmetic, take_rows
from hast_jax.models.transformer.lora import ADAPTERS, adapter_term
from hast_jax.models.transformer.rotary import Rotation

_UNSEEN = -1e9


def gelu(values: jax.Array) -> jax.Array:
    """JAX's exact form goes through erfc, which takes a CPU over twice as long."""
    return values * (0.5 + 0.5 * jax.lax.erf(values * 0.5**0.5))


ACTIVATIONS: dict[str, Any] = {"gelu": gelu, "gelu_pytorch_tanh": nn.gelu, "silu": nn.silu}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    width: int
    depth: int
    heads: int
    key_heads: int  # With fewer of these, a group of heads shares its keys and values.
    head_width: int
    inner_width: int
    epsilon: float
    activation: str = "gelu"
    norm_first: bool = False  # BERT normalises after each residual sum, and later families before.
    rms_norm: bool = False
    biases: bool = True
    gated: bool = False  # Then the activation of one projection multiplies a second one.

    def norm(self, name: str) -> nn.Module:
        return (nn.RMSNorm if self.rms_norm else nn.LayerNorm)(self.epsilon, name=name)


class Projections(NamedTuple):
    """What attention made of S tokens, as [layers, B, heads, S, head width]."""

    queries: Any  # Only maps of the attention need them, so they may be None.
    keys: jax.Array  # Their last two axes are swapped, as their product needs them.
    values: jax.Array


class Sight(NamedTuple):
    """What each of a row's Q tokens attends to: P earlier tokens, if any, and then the Q."""

    mask: jax.Array | None = None  # [B, Q, P + Q]; without it, every token sees every other
    rows: Array | None = None  # [B] the row that each row continues, if not its own
    rotation: Rotation | None = None  # the positions of the Q, in a family that has rotary ones


class Layer(nn.Module):
    architecture: Architecture
    arithmetic: Arithmetic
    dropout: float

    @nn.compact
    def __call__(
        self, tokens: jax.Array, past: Projections | None, sight: Sight
    ) -> tuple[jax.Array, Projections]:
        sizes = self.architecture
        drop = nn.Dropout(self.dropout, deterministic=False)
        adapters: Any = self.get_variable("params", ADAPTERS, {})  # Only LoRA has any.

        def dense(name: str, width: int, rows: jax.Array) -> jax.Array:
            product = self.arithmetic.dense(width, use_bias=sizes.biases, name=name)(rows)
            if name in adapters:
                return product + adapter_term(rows, adapters[name], self.arithmetic)
            return product

        def around(name: str) -> tuple[Any, Any]:
            """Returns what comes before a sublayer, and what comes after its residual sum."""
            norm = sizes.norm(name)
            return (norm, jnp.asarray) if sizes.norm_first else (jnp.asarray, norm)

        before, after = around("attention_norm")
        all_heads = sizes.heads + 2 * sizes.key_heads
        projected = dense("projections", all_heads * sizes.head_width, before(tokens))
        own = self._by_head(projected, sight.rotation)
        attended = self._attend(own, past, sight).reshape(*tokens.shape[:2], -1)
        tokens = after(tokens + drop(dense("attended", sizes.width, attended)))

        before, after = around("mlp_norm")
        normed, activation = before(tokens), ACTIVATIONS[sizes.activation]
        inner = activation(dense("widen", sizes.inner_width, normed))
        if sizes.gated:
            inner *= dense("gated", sizes.inner_width, normed)
        return after(tokens + drop(dense("narrow", sizes.width, inner))), own

    def _by_head(self, projected: jax.Array, rotation: Rotation | None) -> Projections:
        sizes = self.architecture
        heads = projected.reshape(*projected.shape[:2], -1, sizes.head_width).swapaxes(1, 2)
        queries, keys, values = jnp.split(heads, [sizes.heads, sizes.heads + sizes.key_heads], 1)
        if rotation:
            queries, keys = rotation.apply(queries), rotation.apply(keys)
        return Projections(*map(self.arithmetic.as_operand, (queries, keys.mT, values)))

    def _attend(self, own: Projections, past: Projections | None, sight: Sight) -> jax.Array:
        """Keeps earlier and own tokens apart, and divides by the weights' sum last.

        `jax.nn.dot_product_attention` would copy the earlier keys once more and divide each weight,
        which makes a branch slower on a CPU.
        """
        sums_in = jnp.promote_types(own.keys.dtype, jnp.float32)
        precision = "default" if self.arithmetic.bfloat16 else "highest"
        product = functools.partial(jnp.einsum, precision=precision, preferred_element_type=sums_in)
        sources = [(own.keys, own.values)]
        if past is not None:
            if sight.rows is not None:
                past = jax.tree.map(functools.partial(take_rows, index=sight.rows), past)
            sources.insert(0, (past.keys, past.values))
        # The heads that share their keys act as one head with more queries.
        sizes = self.architecture
        queries = own.queries.reshape(len(own.keys), sizes.key_heads, -1, sizes.head_width)
        scale = sizes.head_width**-0.5
        logits = [product("bhqd,bhdk->bhqk", queries, keys) * scale for keys, _ in sources]
        if sight.mask is not None:
            biases = jnp.where(sight.mask, 0.0, _UNSEEN)[:, None]
            biases = jnp.tile(biases, (sizes.heads // sizes.key_heads, 1))
            by_source = jnp.split(biases, [part.shape[-1] for part in logits[:-1]], axis=-1)
            logits = list(map(jnp.add, logits, by_source, strict=True))
        highest = functools.reduce(jnp.maximum, (part.max(-1, keepdims=True) for part in logits))
        sums = totals = jnp.zeros(())
        for part, (_, values) in zip(logits, sources, strict=True):
            weights = jnp.exp(part - jax.lax.stop_gradient(highest))
            sums += product("bhqk,bhkd->bhqd", self.arithmetic.as_operand(weights), values)
            totals += weights.sum(axis=-1, keepdims=True)
        return (sums / totals).reshape(own.queries.shape).swapaxes(1, 2)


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
