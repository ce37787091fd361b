"""DINOv2 (Oquab et al., 2023): a vision transformer, with its patches pooled to a grid."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from hast_jax.extraction.backbone import GridBackbone
from hast_jax.extraction.patches import patches_of
from hast_jax.models.transformer.layers import Architecture, Transformer
from hast_jax.models.transformer.loading import LayerNames, architecture_of, load_layers
from hast_jax.pretrained.weights import Params, Weights

PATCH = 14
GRID = 6
POOLED = 3  # patches along a region's side
PATCHES = GRID * POOLED
SIDE = PATCHES * PATCH
_NAME_BY_WIDTH = {384: "dinov2-small", 768: "dinov2-base"}
_NAMES = LayerNames(
    layer="encoder.layer.{}",
    projections=tuple(f"attention.attention.{name}" for name in ("query", "key", "value")),
    attended="attention.output.dense",
    attention_norm="norm1",
    widen="mlp.fc1",
    narrow="mlp.fc2",
    mlp_norm="norm2",
    scales=("layer_scale1.lambda1", "layer_scale2.lambda1"),
)


class _Network(nn.Module):
    architecture: Architecture

    @property
    def width(self) -> int:
        return self.architecture.width

    @nn.compact
    def __call__(self, pixels: jax.Array) -> jax.Array:
        """Turns normalised pixels [photos, SIDE, SIDE, 3] into features [photos, R, F]."""
        count = len(pixels)
        tokens, _ = Transformer(self.architecture, name="transformer")(self._embed(pixels))
        patches = nn.LayerNorm(self.architecture.epsilon, name="norm")(tokens[:, 1:])
        regions = patches.reshape(count, GRID, POOLED, GRID, POOLED, self.width).mean((2, 4))
        return regions.reshape(count, GRID**2, self.width)

    def _embed(self, pixels: jax.Array) -> jax.Array:
        count = len(pixels)
        tokens = nn.Dense(self.width, name="patch")(patches_of(pixels, PATCH))
        class_token = self.param("class_token", nn.initializers.zeros, (1, 1, self.width))
        positions = self.param("positions", nn.initializers.zeros, (1 + PATCHES**2, self.width))
        return jnp.concatenate([class_token.repeat(count, 0), tokens], axis=1) + positions


class Dinov2(GridBackbone):
    side, grid, resampling = SIDE, GRID, Image.Resampling.BICUBIC
    network: _Network

    def __init__(self, weights: Weights, name: str) -> None:
        self.weights, config = weights, weights.config()
        sizes = architecture_of(weights, _NAMES, config, norm_first=True)
        if config.get("model_type") != "dinov2":
            reason = "the config.json beside it does not describe it as plain DINOv2"
            raise weights.unsuitable(reason)
        if (actual := _NAME_BY_WIDTH.get(sizes.width, name)) != name:
            raise weights.unsuitable(f"it is {actual}, not {name}")
        self.network = _Network(sizes)

    def load(self) -> Params:
        weights = self.weights
        return {
            "patch": weights.dense("embeddings.patch_embeddings.projection"),
            "class_token": weights.tensor("embeddings.cls_token"),
            "positions": _resized(weights.tensor("embeddings.position_embeddings")[0]),
            "norm": weights.layer_norm("layernorm"),
            "transformer": load_layers(weights, _NAMES, self.network.architecture),
        }


def _resized(positions: np.ndarray) -> np.ndarray:
    """Returns the class token's position, then the grid's, resampled as transformers does."""
    side, width = math.isqrt(len(positions) - 1), positions.shape[-1]
    trained = positions[1:].reshape(side, side, width)
    grid = jax.image.resize(trained, (PATCHES, PATCHES, width), "cubic-pytorch", antialias=False)
    return np.concatenate([positions[:1], np.reshape(grid, (-1, width))])
