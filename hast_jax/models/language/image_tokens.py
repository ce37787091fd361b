"""How Idefics3 (Laurençon et al., 2024) turns a photo into tokens, with SigLIP and a projection."""

import math
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from PIL import Image

from hast_jax.models.layers.arithmetic import Arithmetic
from hast_jax.models.transformer.layers import Architecture, Transformer
from hast_jax.models.transformer.loading import LayerNames, architecture_of, load_layers
from hast_jax.pretrained.weights import Params, Weights

_PREFIX = "model.vision_model"
_NAMES = LayerNames(
    layer=_PREFIX + ".encoder.layers.{}",
    projections=("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    attended="self_attn.out_proj",
    attention_norm="layer_norm1",
    widen="mlp.fc1",
    narrow="mlp.fc2",
    mlp_norm="layer_norm2",
)
# A published config may leave out the values that `transformers` assumes.
_DEFAULTS = {
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
    "num_hidden_layers": 12,
    "num_attention_heads": 16,
}


class _Network(nn.Module):
    architecture: Architecture
    arithmetic: Arithmetic
    patch: int  # pixels along a patch's side
    merged: int  # patches along a token's side
    output_width: int

    @nn.compact
    def __call__(self, pixels: jax.Array) -> jax.Array:
        """Turns a normalised square [side, side, 3] into embeddings [tokens, output width]."""
        dense, width = self.arithmetic.dense, self.architecture.width
        patches = dense(width, name="patch")(_squares(pixels, self.patch))
        patches += self.param("positions", nn.initializers.zeros, patches.shape)
        layers = Transformer(self.architecture, self.arithmetic, name="transformer")
        hidden = self.architecture.norm("norm")(layers(patches[None])[0])
        grid = hidden.reshape(len(pixels) // self.patch, -1, width)
        return dense(self.output_width, use_bias=False, name="connect")(_squares(grid, self.merged))


def _squares(grid: jax.Array, side: int) -> jax.Array:
    """Cuts a square grid [n, n, C] into smaller squares, and flattens each into a row."""
    count = len(grid) // side
    return grid.reshape(count, side, count, -1).swapaxes(1, 2).reshape(count**2, -1)


class ImageTokens:
    """The whole photo is one tile. The publisher's default of up to 17 would cost as many times."""

    def __init__(
        self, weights: Weights, config: dict[str, Any], processor: Any, arithmetic: Arithmetic
    ) -> None:
        vision = _DEFAULTS | config["vision_config"]
        sizes = architecture_of(weights, _NAMES, vision, norm_first=True)
        patch = f"{_PREFIX}.embeddings.patch_embedding"
        params: Params = {
            "patch": weights.dense(patch),
            "positions": weights.tensor(f"{_PREFIX}.embeddings.position_embedding.weight"),
            "transformer": load_layers(weights, _NAMES, sizes),
            "norm": weights.layer_norm(f"{_PREFIX}.post_layernorm"),
            "connect": weights.dense("model.connector.modality_projection.proj", bias=False),
        }
        merged_width, output_width = params["connect"]["kernel"].shape
        merged, pixels = (
            math.isqrt(merged_width // sizes.width),
            weights.shape(f"{patch}.weight")[2],
        )
        self.count = len(params["positions"]) // merged**2
        self._side = math.isqrt(len(params["positions"])) * pixels
        self._longest = int(processor["size"]["longest_edge"])
        self._resampling = Image.Resampling(processor["resample"])
        self._mean, self._deviation = np.float32([processor["image_mean"], processor["image_std"]])
        self._params = jax.device_put(params)
        self._apply = jax.jit(_Network(sizes, arithmetic, pixels, merged, output_width).apply)

    def __call__(self, photo: Image.Image) -> jax.Array:
        """Returns the embeddings [count, width] of an RGB photo, while they are still computed."""
        pixels = (np.asarray(self._square(photo), np.float32) / 255 - self._mean) / self._deviation
        return self._apply({"params": self._params}, pixels)

    def _square(self, photo: Image.Image) -> Image.Image:
        """Resizes twice, as the publisher does, whose first step makes the shorter side even."""
        aspect = photo.width / photo.height
        shorter = int(self._longest / aspect if aspect >= 1 else self._longest * aspect)
        size = self._longest, max(shorter + shorter % 2, 1)
        large = photo.resize(size if aspect >= 1 else size[::-1], self._resampling)
        return large.resize((self._side, self._side), self._resampling)
