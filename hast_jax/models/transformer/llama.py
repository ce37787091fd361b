"""Llama (Touvron et al., 2023), without its tables of words, which its callers keep."""

import flax.linen as nn
import jax
import numpy as np

from hast_jax.core.padding import Array
from hast_jax.models.layers.arithmetic import Arithmetic
from hast_jax.models.transformer.layers import Architecture, Projections, Sight, Transformer
from hast_jax.models.transformer.loading import (
    LayerNames,
    architecture_of,
    load_layers,
    require_shapes,
    shapes_of,
)
from hast_jax.models.transformer.rotary import Rotation, frequencies_of
from hast_jax.pretrained.chat_model import ChatModel
from hast_jax.pretrained.weights import Params

_NAMES = LayerNames(
    layer=".layers.{}",
    projections=("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    attended="self_attn.o_proj",
    attention_norm="input_layernorm",
    widen="mlp.gate_proj",
    gated="mlp.up_proj",
    narrow="mlp.down_proj",
    mlp_norm="post_attention_layernorm",
)
# A published config may leave out the values that `transformers` assumes.
_DEFAULTS = {
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
}


class Llama(nn.Module):
    architecture: Architecture
    frequencies: tuple[float, ...]
    arithmetic: Arithmetic

    @classmethod
    def of(cls, published: ChatModel, arithmetic: Arithmetic) -> Llama:
        weights, config = published.weights(), _DEFAULTS | published.text_config
        if config.get("attention_bias") or config.get("mlp_bias"):
            raise weights.unsuitable("its layers have biases, which Llama's do not")
        config["layer_norm_eps"] = config["rms_norm_eps"]
        family = {"norm_first": True, "rms_norm": True, "biases": False}
        sizes = architecture_of(weights, _layer_names(published), config, **family)
        frequencies = frequencies_of(weights, config, sizes.head_width)
        return cls(sizes, frequencies, arithmetic, parent=None)

    @nn.compact
    def __call__(
        self, vectors: jax.Array, positions: Array, mask: jax.Array, past: Projections | None = None
    ) -> tuple[jax.Array, Projections]:
        """Returns the last hidden states of `vectors` [B, Q, width]. All rows share one `past`."""
        rows = np.zeros(len(vectors), np.int32) if len(vectors) > 1 else None
        sight = Sight(mask, rows, Rotation.of(positions, self.frequencies))
        layers = Transformer(self.architecture, self.arithmetic, name="transformer")
        hidden, own = layers(vectors, past, sight)
        return self.architecture.norm("norm")(hidden), own._replace(queries=None)

    @nn.nowrap
    def shapes(self) -> Params:
        one = np.zeros((1, 1), np.int32)
        return shapes_of(self, np.zeros((1, 1, self.architecture.width), np.float32), one, None)


def load_llama(published: ChatModel, network: Llama) -> Params:
    weights = published.weights()
    params = {
        "transformer": load_layers(weights, _layer_names(published), network.architecture),
        "norm": weights.layer_norm(f"{published.text_prefix}.norm", bias=False),
    }
    require_shapes(weights, params, network.shapes())
    return params


def _layer_names(published: ChatModel) -> LayerNames:
    return _NAMES._replace(layer=published.text_prefix + _NAMES.layer)
