"""DINOv2 (Oquab et al., 2023): a vision transformer, with its patches pooled to a grid."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hast_jax.extraction.weights import Params, Weights

PATCH = 14
GRID = 6
POOLED = 3  # patches along a region's side
PATCHES = GRID * POOLED
SIDE = PATCHES * PATCH


class Block(nn.Module):
    heads: int
    inner_width: int
    epsilon: float

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        """The layer scales are folded into `attended` and `narrow`."""
        width = tokens.shape[-1]
        normed = nn.LayerNorm(self.epsilon, name="attention_norm")(tokens)
        tokens += nn.Dense(width, name="attended")(self._attend(normed))
        normed = nn.LayerNorm(self.epsilon, name="mlp_norm")(tokens)
        inner = _gelu(nn.Dense(self.inner_width, name="widen")(normed))
        return tokens + nn.Dense(width, name="narrow")(inner)

    def _attend(self, tokens: jax.Array) -> jax.Array:
        query, key, value = (
            nn.Dense(tokens.shape[-1], name=name)(tokens).reshape(*tokens.shape[:2], self.heads, -1)
            for name in ("query", "key", "value")
        )
        return nn.dot_product_attention(query, key, value).reshape(tokens.shape)


def _gelu(values: jax.Array) -> jax.Array:
    return nn.gelu(values, approximate=False)


class Dinov2(nn.Module):
    width: int
    depth: int
    heads: int
    inner_width: int
    epsilon: float

    @nn.compact
    def __call__(self, pixels: jax.Array) -> jax.Array:
        """Turns normalised pixels [photos, SIDE, SIDE, 3] into features [photos, R, F]."""
        count = len(pixels)
        tokens = self._embed(pixels)
        for layer in range(self.depth):
            block = Block(self.heads, self.inner_width, self.epsilon, name=f"block{layer}")
            tokens = block(tokens)
        patches = nn.LayerNorm(self.epsilon, name="norm")(tokens[:, 1:])
        regions = patches.reshape(count, GRID, POOLED, GRID, POOLED, self.width).mean((2, 4))
        return regions.reshape(count, GRID**2, self.width)

    def _embed(self, pixels: jax.Array) -> jax.Array:
        count = len(pixels)
        patches = pixels.reshape(count, PATCHES, PATCH, PATCHES, PATCH, 3).swapaxes(2, 3)
        tokens = nn.Dense(self.width, name="patch")(patches.reshape(count, PATCHES**2, -1))
        class_token = self.param("class_token", nn.initializers.zeros, (1, 1, self.width))
        positions = self.param("positions", nn.initializers.zeros, (1 + PATCHES**2, self.width))
        return jnp.concatenate([class_token.repeat(count, 0), tokens], axis=1) + positions


def build(weights: Weights) -> Dinov2:
    inner_width, width = weights.shape("encoder.layer.0.mlp.fc1.weight")
    match weights.config():
        case {
            "model_type": "dinov2",
            "num_hidden_layers": int(depth),
            "num_attention_heads": int(heads),
            "layer_norm_eps": float(epsilon),
        } if heads > 0 and width % heads == 0:
            return Dinov2(width, depth, heads, inner_width, epsilon)
    raise weights.unsuitable("the config.json beside it does not describe it as plain DINOv2")


def load(model: Dinov2, weights: Weights) -> Params:
    return {
        "patch": weights.dense("embeddings.patch_embeddings.projection"),
        "class_token": weights.tensor("embeddings.cls_token"),
        "positions": _resized(weights.tensor("embeddings.position_embeddings")[0]),
        "norm": weights.layer_norm("layernorm"),
        **{f"block{i}": _block(weights, f"encoder.layer.{i}") for i in range(model.depth)},
    }


def _block(weights: Weights, block: str) -> Params:
    def scaled(layer: str, scale: str) -> Params:
        factors = weights.tensor(f"{block}.{scale}.lambda1")
        return {name: array * factors for name, array in weights.dense(f"{block}.{layer}").items()}

    projections = ("query", "key", "value")
    return {
        "attention_norm": weights.layer_norm(f"{block}.norm1"),
        **{name: weights.dense(f"{block}.attention.attention.{name}") for name in projections},
        "attended": scaled("attention.output.dense", "layer_scale1"),
        "mlp_norm": weights.layer_norm(f"{block}.norm2"),
        "widen": weights.dense(f"{block}.mlp.fc1"),
        "narrow": scaled("mlp.fc2", "layer_scale2"),
    }


def _resized(positions: np.ndarray) -> np.ndarray:
    """Returns the class token's position, then the grid's, resampled as transformers does."""
    side, width = math.isqrt(len(positions) - 1), positions.shape[-1]
    trained = positions[1:].reshape(side, side, width)
    grid = jax.image.resize(trained, (PATCHES, PATCHES, width), "cubic-pytorch", antialias=False)
    return np.concatenate([positions[:1], np.reshape(grid, (-1, width))])
