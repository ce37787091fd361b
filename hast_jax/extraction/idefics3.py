"""How Idefics3 (Laurençon et al., 2024) turns a photo into tokens, with SigLIP and a projection."""

import math

import flax.linen as nn
import jax
import numpy as np
from PIL import Image

from hast_jax.core.files import read_json
from hast_jax.errors import UserError
from hast_jax.extraction.backbone import GridBackbone
from hast_jax.extraction.patches import patches_of
from hast_jax.models.layers.arithmetic import Arithmetic
from hast_jax.models.transformer.layers import Architecture, Transformer
from hast_jax.models.transformer.loading import (
    LayerNames,
    architecture_of,
    load_layers,
    require_shapes,
    shapes_of,
)
from hast_jax.pretrained.chat_model import DEFAULT_MODEL, PROCESSOR, ChatModel
from hast_jax.pretrained.weights import Params

_PREFIX = "model.vision_model"
_PATCH = f"{_PREFIX}.embeddings.patch_embedding"
_POSITIONS = f"{_PREFIX}.embeddings.position_embedding.weight"
_CONNECTOR = "model.connector.modality_projection.proj"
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
        """Turns normalised squares [photos, side, side, 3] into embeddings [photos, R, F]."""
        dense, width = self.arithmetic.dense, self.architecture.width
        patches = dense(width, name="patch")(patches_of(pixels, self.patch))
        patches += self.param("positions", nn.initializers.zeros, patches.shape[1:])[None]
        hidden, _ = Transformer(self.architecture, self.arithmetic, name="transformer")(patches)
        along = pixels.shape[1] // self.patch
        grid = self.architecture.norm("norm")(hidden).reshape(-1, along, along, width)
        tokens = patches_of(grid, self.merged)
        return dense(self.output_width, use_bias=False, name="connect")(tokens)


class Idefics3(GridBackbone):
    """The whole photo is one tile. The publisher's default of up to 17 would cost as many times."""

    network: _Network

    def __init__(self, published: ChatModel, arithmetic: Arithmetic | None = None) -> None:
        if not published.sees:
            raise UserError(
                f"The model in {published.folder} sees no images. Leave them out, or use "
                f"{DEFAULT_MODEL}."
            )
        with published.consistent():
            self.weights = weights = published.weights()
            vision = _DEFAULTS | published.config["vision_config"]
            sizes = architecture_of(weights, _NAMES, vision, norm_first=True)
            output_width, merged_width = weights.shape(f"{_CONNECTOR}.weight")
            patch, merged = weights.shape(f"{_PATCH}.weight")[2], merged_width // sizes.width
            parts = arithmetic or Arithmetic(), patch, math.isqrt(merged), output_width
            self.network, along = _Network(sizes, *parts), math.isqrt(weights.shape(_POSITIONS)[0])
            self.side, self.grid = along * patch, along // self.network.merged
            processor = read_json(published.folder / PROCESSOR)
            self._longest = int(processor["size"]["longest_edge"])
            self.resampling = Image.Resampling(processor["resample"])
            colours = np.reshape([processor["image_mean"], processor["image_std"]], (2, 3))
            self.mean, self.deviation = colours.astype(float).tolist()

    def load(self) -> Params:
        weights = self.weights
        params = {
            "patch": weights.dense(_PATCH),
            "positions": weights.tensor(_POSITIONS),
            "transformer": load_layers(weights, _NAMES, self.network.architecture),
            "norm": weights.layer_norm(f"{_PREFIX}.post_layernorm"),
            "connect": weights.dense(_CONNECTOR, bias=False),
        }
        blank = np.zeros((1, self.side, self.side, 3), np.float32)
        require_shapes(weights, params, shapes_of(self.network, blank))
        return params

    def resized(self, photo: Image.Image) -> Image.Image:
        """Resizes twice, as the publisher does, whose first step makes the shorter side even."""
        aspect = photo.width / photo.height
        shorter = int(self._longest / aspect if aspect >= 1 else self._longest * aspect)
        size = self._longest, max(shorter + shorter % 2, 1)
        return super().resized(photo.resize(size if aspect >= 1 else size[::-1], self.resampling))
