"""Image regions at the model's width."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.data.batch import Dialogs, Regions
from hast_jax.models.layers.arithmetic import Arithmetic


class EncodedRegions(NamedTuple):
    features: jax.Array  # [B, R, F] of unit length
    projected: jax.Array  # [B, R, D]
    mask: jax.Array  # [B, R]

    @property
    def values(self) -> jax.Array:
        return jnp.tanh(self.projected)


def unit_features(regions: Regions) -> jax.Array:
    features = jnp.asarray(regions.features, jnp.float32)
    return features / jnp.maximum(jnp.linalg.norm(features, axis=-1, keepdims=True), 1e-12)


class RegionEncoder(nn.Module):
    arithmetic: Arithmetic
    hidden_size: int

    @nn.compact
    def __call__(self, dialogs: Dialogs) -> EncodedRegions:
        """Without features, one learned row stands in."""
        if dialogs.regions is None:
            row = self.param("row", nn.initializers.normal(0.1), (self.hidden_size,))
            rows = jnp.broadcast_to(row, (len(dialogs.round_mask), 1, self.hidden_size))
            return EncodedRegions(rows, rows, jnp.ones(rows.shape[:2], bool))
        features = unit_features(dialogs.regions)
        # The usual 1 / sqrt(F) scale suits inputs of unit variance; these have unit length.
        project = self.arithmetic.dense(
            self.hidden_size, kernel_init=nn.initializers.normal(1), name="project"
        )
        return EncodedRegions(features, project(features), jnp.asarray(dialogs.regions.mask))
