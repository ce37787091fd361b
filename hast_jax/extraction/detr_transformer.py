"""DETR's encoder and decoder (Carion et al., 2020).

They add positions to queries and keys in every layer, and the decoder attends twice, so they do not
use the transformer of the text models.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hast_jax.models.transformer.loading import stacked_layers
from hast_jax.pretrained.weights import Params, Weights

_EPSILON = 1e-5
_PROJECTIONS = "q_proj", "k_proj", "v_proj", "out_proj"
Placed = tuple[jax.Array, jax.Array]  # tokens [photos, count, width] and their positions


class _Attention(nn.Module):
    heads: int

    @nn.compact
    def __call__(self, asking: Placed, seen: Placed, real: jax.Array | None) -> jax.Array:
        """Returns the `asking` tokens after the attention, its residual sum and its norm."""
        (tokens, positions), (others, their_positions) = asking, seen
        *projections, output = (nn.Dense(tokens.shape[-1], name=name) for name in _PROJECTIONS)
        inputs = tokens + positions, others + their_positions, others
        queries, keys, values = (
            project(own).reshape(*own.shape[:2], self.heads, -1)
            for project, own in zip(projections, inputs, strict=True)
        )
        mask = None if real is None else real[:, None, None]
        attended = jax.nn.dot_product_attention(queries, keys, values, mask=mask)
        summed = tokens + output(attended.reshape(tokens.shape))
        return nn.LayerNorm(_EPSILON, name="norm")(summed)


class _Layer(nn.Module):
    heads: int
    inner_width: int

    @nn.compact
    def __call__(
        self, tokens: jax.Array, positions: jax.Array, real: jax.Array, image: Placed | None
    ) -> tuple[jax.Array, None]:
        """A decoder's layer gets the encoded `image`. `real` marks the image's cells."""
        own = tokens, positions
        tokens = _Attention(self.heads, name="self_attn")(own, own, None if image else real)
        if image:
            tokens = _Attention(self.heads, name="encoder_attn")((tokens, positions), image, real)
        inner = nn.relu(nn.Dense(self.inner_width, name="fc1")(tokens))
        summed = tokens + nn.Dense(tokens.shape[-1], name="fc2")(inner)
        return nn.LayerNorm(_EPSILON, name="norm")(summed), None


class DetrTransformer(nn.Module):
    queries: int
    sizes: tuple[tuple[int, int, int], ...]  # each side's depth, heads and inner width

    @classmethod
    def of(cls, config: dict[str, int]) -> DetrTransformer:
        def sizes(side: str) -> tuple[int, int, int]:
            keys = "layers", "attention_heads", "ffn_dim"
            depth, heads, inner_width = (int(config[f"{side}_{key}"]) for key in keys)
            return depth, heads, inner_width

        return cls(int(config["num_queries"]), (sizes("encoder"), sizes("decoder")))

    @nn.compact
    def __call__(self, maps: jax.Array, real: jax.Array) -> jax.Array:
        """Turns maps [photos, rows, columns, width] into a vector for each query."""

        def layers(name: str, depth: int, *sizes: int) -> nn.Module:
            scanned = nn.scan(_Layer, {"params": 0}, in_axes=nn.broadcast, length=depth)
            return scanned(*sizes, name=name)

        photos, width = len(maps), maps.shape[-1]
        positions = _positions(real, width).reshape(photos, -1, width)
        cells, real = maps.reshape(photos, -1, width), real.reshape(photos, -1)
        cells, _ = layers("encoder", *self.sizes[0])(cells, positions, real, None)
        queries = self.param("queries", nn.initializers.zeros, (self.queries, width))
        blank, decoder = jnp.zeros((photos, *queries.shape)), layers("decoder", *self.sizes[1])
        answers, _ = decoder(blank, queries[None], real, (cells, positions))
        return nn.LayerNorm(_EPSILON, name="norm")(answers)

    @nn.nowrap
    def load(self, weights: Weights) -> Params:
        def attention(name: str) -> Params:
            params = {own: weights.dense(f"{name}.{own}") for own in _PROJECTIONS}
            return params | {"norm": weights.layer_norm(f"{name}_layer_norm")}

        def layer(start: str, attentions: tuple[str, ...]) -> Params:
            params = {own: attention(f"{start}.{own}") for own in attentions}
            params |= {own: weights.dense(f"{start}.{own}") for own in ("fc1", "fc2")}
            return params | {"norm": weights.layer_norm(f"{start}.final_layer_norm")}

        def stacked(side: str, depth: int, *attentions: str) -> Params:
            layers = [layer(f"model.{side}.layers.{n}", attentions) for n in range(depth)]
            return stacked_layers(layers)

        return {
            "encoder": stacked("encoder", self.sizes[0][0], "self_attn"),
            "decoder": stacked("decoder", self.sizes[1][0], "self_attn", "encoder_attn"),
            "queries": weights.tensor("model.query_position_embeddings.weight"),
            "norm": weights.layer_norm("model.decoder.layernorm"),
        }


def _positions(real: jax.Array, width: int) -> jax.Array:
    """Returns sines and cosines of each cell's row and column, as shares of its photo's."""
    wavelengths = 10_000 ** (np.arange(0, width // 2, 2) / (width // 2))
    waves = []
    for axis in (1, 2):
        shares = jnp.cumsum(real, axis) / (jnp.sum(real, axis, keepdims=True) + 1e-6)
        angles = jnp.einsum("prc,w->prcw", 2 * np.pi * shares, 1 / wavelengths)
        waves.append(jnp.stack([jnp.sin(angles), jnp.cos(angles)], axis=-1))
    return jnp.concatenate(waves, axis=-2).reshape(*real.shape, width)
