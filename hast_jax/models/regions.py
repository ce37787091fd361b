"""Image regions at the model's width."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.data.batch import Dialogs


class RegionEncoder(nn.Module):
    hidden_size: int

    @nn.compact
    def __call__(self, dialogs: Dialogs) -> tuple[jax.Array, jax.Array]:
        """Regions [B, R, D] and their mask. Without features, one learned row stands in."""
        if dialogs.regions is None:
            row = self.param("row", nn.initializers.normal(0.1), (self.hidden_size,))
            shape = (len(dialogs.round_mask), 1)
            return jnp.broadcast_to(row, (*shape, self.hidden_size)), jnp.ones(shape, bool)
        features = jnp.asarray(dialogs.regions.features, jnp.float32)
        length = jnp.linalg.norm(features, axis=-1, keepdims=True)
        # The usual 1 / sqrt(F) scale suits inputs of unit variance; these have unit length.
        project = nn.Dense(self.hidden_size, kernel_init=nn.initializers.normal(1), name="project")
        return jnp.tanh(project(features / jnp.maximum(length, 1e-12))), jnp.asarray(
            dialogs.regions.mask
        )
