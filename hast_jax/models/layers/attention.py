"""Additive attention and the two co-attention modules of HACAN."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.core.padding import Array
from hast_jax.models.layers.arithmetic import Arithmetic, exact_einsum, exact_matmul


class Memory(NamedTuple):
    """Items to attend over, with their keys computed once."""

    values: jax.Array  # [..., items, D]
    keys: jax.Array  # [..., items, D]
    mask: jax.Array  # [..., items]

    def pooled(self, weights: jax.Array) -> jax.Array:
        return exact_einsum("...i,...id->...d", weights, self.values)


def masked_softmax(logits: jax.Array, mask: Array) -> jax.Array:
    """Takes the softmax of the last axis. A fully masked row gets zeros and finite gradients."""
    return jax.nn.softmax(jnp.where(mask, logits, jnp.finfo(logits.dtype).min)) * mask


def attend(
    arithmetic: Arithmetic, score: jax.Array, memory: Memory, shift: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    """Returns the pooled values and the weights of Eq. 1-3, given the guidances' sum [..., D]."""
    keys = memory.keys if shift is None else memory.keys + shift[..., None, :]
    weights = masked_softmax(arithmetic.dot_with_vector(jnp.tanh(keys), score), memory.mask)
    return memory.pooled(weights), weights


def gate_elements(
    arithmetic: Arithmetic, scale: jax.Array, mix: jax.Array, feature: jax.Array, shift: jax.Array
) -> jax.Array:
    """Returns Eq. 4-5, given the guidances' sum. `scale` and `mix` have a number for each head."""
    if arithmetic.wide:
        mixed = arithmetic.dot_with_vector(
            jnp.tanh(scale * feature[..., None] + shift[..., None]), mix
        )
    else:
        # As a product, since a CPU would compute `feature` and `shift` again for every head.
        weights = jnp.stack([scale, jnp.ones_like(scale)], axis=1)
        terms = jnp.stack([feature.ravel(), shift.ravel()])
        mixed = _mixed_heads(mix, weights, terms).reshape(feature.shape)
    return jax.nn.sigmoid(mixed) * feature


# For the gradient, computing the heads again is faster than storing them.
@functools.partial(jax.checkpoint, prevent_cse=False)
def _mixed_heads(mix: jax.Array, weights: jax.Array, terms: jax.Array) -> jax.Array:
    return exact_matmul(mix, jnp.tanh(exact_matmul(weights, terms)))


class AdditiveAttention(nn.Module):
    """Feature-wise co-attention (FCA), Eq. 1-3; without guidances, self-attention, Eq. 6."""

    arithmetic: Arithmetic
    hidden_size: int

    def setup(self) -> None:
        self.key = self.arithmetic.dense(self.hidden_size)
        self.guide = self.arithmetic.dense(self.hidden_size, use_bias=False)
        initializer = nn.initializers.normal(self.hidden_size**-0.5)
        self.score = self.param("score", initializer, (self.hidden_size,))

    def weights(self, memory: Memory, *guidances: jax.Array) -> jax.Array:
        shift = self.guide(jnp.concatenate(guidances, axis=-1)) if guidances else None
        return attend(self.arithmetic, self.score, memory, shift)[1]

    def __call__(self, memory: Memory, *guidances: jax.Array) -> jax.Array:
        return memory.pooled(self.weights(memory, *guidances))


class ElementwiseAttention(nn.Module):
    """Element-wise co-attention (ECA), Eq. 4-5."""

    arithmetic: Arithmetic
    hidden_size: int
    heads: int

    def setup(self) -> None:
        self.guide = self.arithmetic.dense(self.hidden_size, use_bias=False)
        self.scale = self.param("scale", nn.initializers.ones, (self.heads,))
        # The scales start equal, so the heads differ only because this starts random.
        self.mix = self.param("mix", nn.initializers.normal(self.heads**-0.5), (self.heads,))

    def __call__(self, feature: jax.Array, *guidances: jax.Array) -> jax.Array:
        shift = self.guide(jnp.concatenate(guidances, axis=-1))
        return gate_elements(self.arithmetic, self.scale, self.mix, feature, shift)
