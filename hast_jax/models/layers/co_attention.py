"""One block of HACAN, and the gate that starts a round's first block."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.models.layers.arithmetic import Arithmetic
from hast_jax.models.layers.attention import (
    AdditiveAttention,
    ElementwiseAttention,
    Memory,
    attend,
    gate_elements,
)


class Triplet[Item](NamedTuple):
    """One item for each modality, in the order of Eq. 9."""

    image: Item
    history: Item
    question: Item


class CoAttentionBlock(nn.Module):
    """FCA, then ECA unless it has no heads. The modalities run in parallel.

    Narrow steps take the modalities in turn. Wide steps take all three in each kernel.
    """

    arithmetic: Arithmetic
    hidden_size: int
    eca_heads: int

    def setup(self) -> None:
        common = self.arithmetic, self.hidden_size
        self.fca = {name: AdditiveAttention(*common) for name in Triplet._fields}
        self.eca = {name: ElementwiseAttention(*common, self.eca_heads) for name in Triplet._fields}

    def __call__(
        self, memories: Triplet[Memory], guidances: jax.Array, shortcut: bool, in_rollout: bool
    ) -> tuple[jax.Array, Triplet[jax.Array]]:
        """Returns the features [B, 3, D], from guidances of that shape, and FCA's weights."""
        together = self.arithmetic.wide and not self.is_initializing()
        attended, weights = self._fca(memories, guidances, together, in_rollout)
        if shortcut:
            attended = (attended + guidances) / 2
        return self._eca(attended, together) if self.eca_heads else attended, weights

    def _fca(
        self, memories: Triplet[Memory], guidances: jax.Array, together: bool, in_rollout: bool
    ) -> tuple[jax.Array, Triplet[jax.Array]]:
        layers = [self.fca[name] for name in Triplet._fields]
        scores, shifts = [layer.score for layer in layers], _shifts(layers, guidances, together)
        # The lanes of a rollout share most memories, and stacking would copy those for each lane.
        if in_rollout or not together:
            one = functools.partial(attend, self.arithmetic)
            pairs = map(one, scores, memories, jnp.unstack(shifts, axis=1), strict=True)
            pooled, weights = zip(*pairs, strict=True)
            return jnp.stack(pooled, axis=1), Triplet._make(weights)
        attended, stacked = attend(
            self.arithmetic, jnp.stack(scores)[:, None], _stacked(memories), shifts
        )
        unpadded = (stacked[:, at, : own.mask.shape[1]] for at, own in enumerate(memories))
        return attended, Triplet._make(unpadded)

    def _eca(self, features: jax.Array, together: bool) -> jax.Array:
        layers = [self.eca[name] for name in Triplet._fields]
        scales, mixes = [layer.scale for layer in layers], [layer.mix for layer in layers]
        shifts = _shifts(layers, features, together)
        gate = functools.partial(gate_elements, self.arithmetic)
        if together:
            return gate(jnp.stack(scales)[:, None], jnp.stack(mixes)[:, None], features, shifts)
        by_modality = jnp.unstack(features, axis=1), jnp.unstack(shifts, axis=1)
        return jnp.stack(list(map(gate, scales, mixes, *by_modality, strict=True)), axis=1)


def _shifts(layers: Sequence[nn.Module], features: jax.Array, together: bool) -> jax.Array:
    """Returns what each modality's `guide` makes of the other two features, as [B, 3, D]."""
    if not together:
        parts = jnp.unstack(features, axis=1)
        others = (jnp.concatenate(parts[:at] + parts[at + 1 :], axis=1) for at in range(len(parts)))
        return jnp.stack(
            [layer.guide(own) for layer, own in zip(layers, others, strict=True)], axis=1
        )
    # One product serves all three, with zeros where a modality would meet its own feature.
    columns, size = [], features.shape[-1]
    for at, layer in enumerate(layers):
        before, after = jnp.split(layer.guide.variables["params"]["kernel"], [at * size])
        columns.append(jnp.concatenate([before, jnp.zeros((size, size)), after]))
    joined = features.reshape(len(features), -1)
    return (
        layers[0]
        .arithmetic.matmul(joined, jnp.concatenate(columns, axis=1))
        .reshape(features.shape)
    )


def _stacked(memories: Triplet[Memory]) -> Memory:
    """Returns one memory [B, 3, items, ...], in which the smaller ones have masked items."""
    items = max(memory.mask.shape[1] for memory in memories)

    def padded(part: jax.Array) -> jax.Array:
        return jnp.pad(part, [(0, 0), (0, items - part.shape[1])] + [(0, 0)] * (part.ndim - 2))

    return jax.tree.map(lambda *parts: jnp.stack(list(map(padded, parts)), axis=1), *memories)


class HistoryGate(nn.Module):
    """How much of the last round still matters, Eq. 7-8: one number [..., 1] for each dialog."""

    arithmetic: Arithmetic
    hidden_size: int

    def setup(self) -> None:
        self.question = self.arithmetic.dense(self.hidden_size)
        self.history = self.arithmetic.dense(self.hidden_size)
        self.hidden = self.arithmetic.dense(self.hidden_size)
        self.output = self.arithmetic.dense(1)

    def __call__(self, question: jax.Array, history: jax.Array) -> jax.Array:
        joined = jnp.concatenate([self.question(question), self.history(history)], axis=-1)
        return jax.nn.sigmoid(self.output(jnp.tanh(self.hidden(jnp.tanh(joined)))))
