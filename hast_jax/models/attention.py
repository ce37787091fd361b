"""Additive attention and the two co-attention modules of HACAN."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.data.plan import Array
from hast_jax.models.products import Dense


class Memory(NamedTuple):
    """Items to attend over, with their keys computed once."""

    values: jax.Array  # [..., items, D]
    keys: jax.Array  # [..., items, D]
    mask: jax.Array  # [..., items]

    def pooled(self, weights: jax.Array) -> jax.Array:
        return jnp.einsum("...i,...id->...d", weights, self.values)


def masked_softmax(logits: jax.Array, mask: Array) -> jax.Array:
    """Softmax over the last axis; zeros, with finite gradients, where nothing is unmasked."""
    return jax.nn.softmax(jnp.where(mask, logits, jnp.finfo(logits.dtype).min)) * mask


class AdditiveAttention(nn.Module):
    """Feature-wise co-attention (FCA), Eq. 1-3; without guidances, self-attention, Eq. 6."""

    hidden_size: int

    def setup(self) -> None:
        self.key = Dense(self.hidden_size)
        self.guide = Dense(self.hidden_size, use_bias=False)
        initializer = nn.initializers.normal(self.hidden_size**-0.5)
        self.score = self.param("score", initializer, (self.hidden_size,))

    def logits(self, keys: jax.Array, *guidances: jax.Array) -> jax.Array:
        if guidances:
            keys += self.guide(jnp.concatenate(guidances, axis=-1))[..., None, :]
        return jnp.tanh(keys) @ self.score

    def weights(self, memory: Memory, *guidances: jax.Array) -> jax.Array:
        return masked_softmax(self.logits(memory.keys, *guidances), memory.mask)

    def __call__(self, memory: Memory, *guidances: jax.Array) -> jax.Array:
        return memory.pooled(self.weights(memory, *guidances))


class ElementwiseAttention(nn.Module):
    """Element-wise co-attention (ECA), Eq. 4-5."""

    heads: int

    @nn.compact
    def __call__(self, feature: jax.Array, *guidances: jax.Array) -> jax.Array:
        guide = Dense(feature.shape[-1], use_bias=False, name="guide")
        scale = self.param("scale", nn.initializers.ones, (self.heads,))
        # The scales start equal, so the heads differ only because this starts random.
        mix = self.param("mix", nn.initializers.normal(self.heads**-0.5), (self.heads,))
        shift = guide(jnp.concatenate(guidances, axis=-1))
        # scale * feature + shift as a product; else XLA computes both again for every head.
        weights = jnp.stack([scale, jnp.ones_like(scale)], axis=1)
        terms = jnp.stack([feature.ravel(), shift.ravel()])
        heads = jnp.tanh(jnp.matmul(weights, terms, precision="highest"))
        return jax.nn.sigmoid(mix @ heads).reshape(feature.shape) * feature
