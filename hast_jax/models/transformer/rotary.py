"""Rotary positions (Su et al., 2021): queries and keys turn by angles that grow with position."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hast_jax.core.padding import Array
from hast_jax.pretrained.weights import Weights


class Rotation(NamedTuple):
    """Each is [B, 1, Q, half a head's width]."""

    cosines: jax.Array
    sines: jax.Array

    @classmethod
    def of(cls, positions: Array, frequencies: Sequence[float]) -> Rotation:
        angles = positions[:, None, :, None] * jnp.array(frequencies)
        return cls(jnp.cos(angles), jnp.sin(angles))

    def apply(self, heads: jax.Array) -> jax.Array:
        """Published weights pair each coordinate of a head's first half with one of its second."""
        x, y = jnp.split(heads, 2, axis=-1)
        turned = x * self.cosines - y * self.sines, x * self.sines + y * self.cosines
        return jnp.concatenate(turned, axis=-1)


def frequencies_of(weights: Weights, config: dict[str, Any], head_width: int) -> tuple[float, ...]:
    # `transformers` 5 writes under one key what its earlier releases wrote under two.
    rope = {"rope_theta": config.get("rope_theta", 10_000)}
    rope |= config.get("rope_parameters") or config.get("rope_scaling") or {}
    frequencies = float(rope["rope_theta"]) ** -(np.arange(0, head_width, 2) / head_width)
    match rope.get("rope_type", rope.get("type", "default")):
        case "default":
            pass
        case "llama3":
            # Llama 3 slows the waves that turn less than a few times over its first context.
            turns = frequencies * rope["original_max_position_embeddings"] / (2 * np.pi)
            between = rope["low_freq_factor"], rope["high_freq_factor"]
            frequencies *= np.interp(turns, between, (1 / rope["factor"], 1))
        case other:
            raise weights.unsuitable(f"its rope_type is {other}, not default or llama3")
    return tuple(frequencies.tolist())
