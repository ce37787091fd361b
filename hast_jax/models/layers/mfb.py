"""Multi-modal factorised bilinear pooling, and attention by it (Synergistic paper, Eq. 1-4)."""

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


def pool(first: jax.Array, second: jax.Array, size: int) -> jax.Array:
    """Applies Eq. 1 to the factors [..., k * l] of both sides, and normalises to [..., l]."""
    firsts, seconds = (jnp.split(side, side.shape[-1] // size, axis=-1) for side in (first, second))
    pooled = sum(map(jnp.multiply, firsts, seconds, strict=True), jnp.zeros(()))
    return _signed_root(pooled) * _inverse_root(jnp.abs(pooled).sum(-1, keepdims=True))


class Mfb(nn.Module):
    """MFB([guidances joined], feature).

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

    def __call__(self, feature: jax.Array, *guidances: jax.Array) -> jax.Array:
        return pool(self.query(*guidances), self.key(feature), self.size)


class MfbAttention(Mfb):
    def setup(self) -> None:
        super().setup()
        self.score = self.param("score", nn.initializers.normal(1), (self.size,))

    def __call__(self, memory: Memory, *guidances: jax.Array) -> jax.Array:  # type: ignore[override]
        return exact_einsum("b...i,bid->b...d", self.weights(memory, *guidances), memory.values)

    def weights(self, memory: Memory, *guidances: jax.Array) -> jax.Array:
        """Applies Eq. 2-3 to guidances [B, ..., D], items [B, I, ...] and a mask [B, ..., I]."""
        queries = self.query(*guidances)
        if self.arithmetic.wide:
            pairs = queries.reshape(len(queries), -1, 1, queries.shape[-1]), memory.keys[:, None]
            logits = self.arithmetic.dot_with_vector(pool(*pairs, self.size), self.score)
        else:
            factors = len(queries), -1, self.factors, self.size
            pairs, score = (queries.reshape(factors), memory.keys.reshape(factors)), self.score
            # A dialog at a time and again for the gradient: the whole batch's z is half a gigabyte.
            one_dialog = jax.checkpoint(
                lambda pair: _logits(pair[0], pair[1], score), prevent_cse=False
            )
            logits = lax.map(one_dialog, pairs)
        return masked_softmax(logits.reshape(*queries.shape[:-1], -1), memory.mask)


def _logits(queries: jax.Array, keys: jax.Array, score: jax.Array) -> jax.Array:
    """Returns `pool(query, key) @ score` [J, I] for all pairs, arranged as matrix products."""
    pooled = exact_einsum("ljk,lki->lji", queries.transpose(2, 0, 1), keys.transpose(2, 1, 0))
    squared_length = jnp.tensordot(jnp.ones_like(score), jnp.abs(pooled), 1, precision="highest")
    total = jnp.tensordot(score, _signed_root(pooled), 1, precision="highest")
    return total * _inverse_root(squared_length)
