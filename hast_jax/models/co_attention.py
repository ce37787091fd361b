"""One block of HACAN, and the gate that starts a round's first block."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.models.attention import AdditiveAttention, ElementwiseAttention, Memory
from hast_jax.models.products import Dense


class Triplet[Item](NamedTuple):
    """One item for each modality, in the order of Eq. 9."""

    image: Item
    history: Item
    question: Item


def _others(features: Triplet[jax.Array], modality: int) -> list[jax.Array]:
    return [feature for index, feature in enumerate(features) if index != modality]


class CoAttentionBlock(nn.Module):
    """FCA, then ECA unless it has no heads. The modalities run in parallel."""

    hidden_size: int
    eca_heads: int

    def setup(self) -> None:
        self.fca = {name: AdditiveAttention(self.hidden_size) for name in Triplet._fields}
        self.eca = {name: ElementwiseAttention(self.eca_heads) for name in Triplet._fields}

    def __call__(
        self, memories: Triplet[Memory], guidances: Triplet[jax.Array], shortcut: bool
    ) -> tuple[Triplet[jax.Array], Triplet[jax.Array]]:
        """The features, and FCA's weights."""
        weights: Triplet[jax.Array] = Triplet._make(
            self.fca[name].weights(memories[index], *_others(guidances, index))
            for index, name in enumerate(Triplet._fields)
        )
        attended: Triplet[jax.Array] = Triplet._make(
            map(Memory.pooled, memories, weights, strict=True)
        )
        if shortcut:
            attended = jax.tree.map(lambda new, old: (new + old) / 2, attended, guidances)
        if self.eca_heads:
            attended = Triplet._make(
                [
                    self.eca[name](attended[index], *_others(attended, index))
                    for index, name in enumerate(Triplet._fields)
                ]
            )
        return attended, weights


class HistoryGate(nn.Module):
    """How much of the last round still matters, Eq. 7-8: one number [..., 1] for each dialog."""

    hidden_size: int

    def setup(self) -> None:
        self.question = Dense(self.hidden_size)
        self.history = Dense(self.hidden_size)
        self.hidden = Dense(self.hidden_size)
        self.output = Dense(1)

    def __call__(self, question: jax.Array, history: jax.Array) -> jax.Array:
        joined = jnp.concatenate([self.question(question), self.history(history)], axis=-1)
        return jax.nn.sigmoid(self.output(jnp.tanh(self.hidden(jnp.tanh(joined)))))
