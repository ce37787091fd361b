"""Multi-modal factorised bilinear pooling, and attention by it (Synergistic paper, Eq. 1-4)."""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from hast_jax.models.layers.arithmetic import Arithmetic, exact_einsum
from hast_jax.models.layers.attention import Memory, masked_softmax


def _inverse_root(magnitude: jax.Array) -> jax.Array:
    """Returns 1 / sqrt, but 1 at zero, where padding would make gradients infinite."""
    return lax.rsqrt(jnp.where(magnitude > 0, magnitude, 1))


@jax.custom_jvp
def _signed_root(values: jax.Array) -> jax.Array:
    return values * _inverse_root(jnp.abs(values))


@_signed_root.defjvp
def _signed_root_slope(
    values: tuple[jax.Array], changes: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """Computes one term, where autodiff takes the difference of two in several passes."""
    return _signed_root(*values), changes[0] * (0.5 * _inverse_root(jnp.abs(values[0])))


def _pooled(first: jax.Array, second: jax.Array, size: int) -> jax.Array:
    firsts, seconds = (jnp.split(side, side.shape[-1] // size, axis=-1) for side in (first, second))
    return sum(map(jnp.multiply, firsts, seconds, strict=True), jnp.zeros(()))


def pool(first: jax.Array, second: jax.Array, size: int) -> jax.Array:
    """Applies Eq. 1 to the factors [..., k * l] of both sides, and normalises to [..., l]."""
    pooled = _pooled(first, second, size)
    return _signed_root(pooled) * _inverse_root(jnp.abs(pooled).sum(-1, keepdims=True))


class MfbFactors(nn.Module):
    """The two projections of Eq. 1, of a feature and of its guidances.

    Each guidance has its own slice of U, so one that many candidates share is projected once.
    """

    arithmetic: Arithmetic
    size: int
    factors: int
    guidances: int = 1

    def setup(self) -> None:
        width = self.factors * self.size
        self.key = self.arithmetic.dense(width, use_bias=False)
        self.guide = [self.arithmetic.dense(width, use_bias=False) for _ in range(self.guidances)]

    def query(self, *guidances: jax.Array) -> jax.Array:
        parts = [project(part) for project, part in zip(self.guide, guidances, strict=True)]
        return sum(parts[1:], parts[0])


class Mfb(MfbFactors):
    """MFB([guidances joined], feature)."""

    def __call__(self, feature: jax.Array, *guidances: jax.Array) -> jax.Array:
        return pool(self.query(*guidances), self.key(feature), self.size)

    def with_attended(
        self, weights: jax.Array, items: jax.Array, *guidances: jax.Array
    ) -> jax.Array:
        """Takes as the feature the sums of `items` [B, I, D] by `weights` [B, ..., I]."""
        attend = functools.partial(exact_einsum, "b...i,bid->b...d", weights)
        if self.arithmetic.wide or math.prod(weights.shape[1:-1]) <= items.shape[1]:
            return self(attend(items), *guidances)
        # The projection is linear, and the items are fewer than their sums.
        return pool(self.query(*guidances), attend(self.key(items)), self.size)


class MfbAttention(MfbFactors):
    def setup(self) -> None:
        super().setup()
        self.score = self.param("score", nn.initializers.normal(1), (self.size,))

    def weights(self, memory: Memory, *guidances: jax.Array) -> jax.Array:
        """Applies Eq. 2-3 to guidances [B, ..., D], items [B, I, ...] and a mask [B, ..., I]."""
        queries = self.query(*guidances)
        if self.arithmetic.wide:
            pairs = queries.reshape(len(queries), -1, 1, queries.shape[-1]), memory.keys[:, None]
            logits = self.arithmetic.dot_with_vector(pool(*pairs, self.size), self.score)
        else:
            by_dialog = queries.reshape(len(queries), -1, queries.shape[-1]), memory.keys
            logits = lax.map(lambda own: _logits(own[0], own[1], self.score), by_dialog)
        return masked_softmax(logits.reshape(*queries.shape[:-1], -1), memory.mask)


def _logits(queries: jax.Array, keys: jax.Array, score: jax.Array) -> jax.Array:
    """Returns `pool(query, key) @ score` [J, I] for all pairs, from factors [J or I, k * l]."""
    total, squared_length = _sums(queries, keys, score)
    return total * _inverse_root(squared_length)


@jax.custom_vjp
def _sums(queries: jax.Array, keys: jax.Array, score: jax.Array) -> tuple[jax.Array, jax.Array]:
    # Without the barriers XLA fuses slices and sums into this loop, and then cannot vectorise it.
    queries, keys = lax.optimization_barrier((queries, keys))
    roots = lax.optimization_barrier(_signed_root(_pooled(queries[:, None], keys, len(score))))
    return jnp.sum(roots * score, axis=-1), jnp.sum(roots * roots, axis=-1)


def _sums_backward(
    saved: tuple[jax.Array, ...], d_sums: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Computes z again, since the whole batch's is half a gigabyte, and sums by matrix products."""
    (*sides, score), (d_total, d_squared_length) = lax.optimization_barrier((saved, d_sums))
    queries, keys = (own.reshape(len(own), -1, len(score)).transpose(2, 0, 1) for own in sides)
    pooled = exact_einsum("ljk,lik->lji", queries, keys)
    inverse_roots = _inverse_root(jnp.abs(pooled))
    through_roots = 0.5 * d_total * score[:, None, None] * inverse_roots
    d_pooled, roots = lax.optimization_barrier(
        (through_roots + d_squared_length * jnp.sign(pooled), pooled * inverse_roots)
    )
    return (
        exact_einsum("lji,lik->jkl", d_pooled, keys).reshape(sides[0].shape),
        exact_einsum("lji,ljk->ikl", d_pooled, queries).reshape(sides[1].shape),
        jnp.sum(roots * d_total, axis=(1, 2)),
    )


_sums.defvjp(lambda *arguments: (_sums(*arguments), arguments), _sums_backward)
