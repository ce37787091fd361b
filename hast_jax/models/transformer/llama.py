"""Llama (Touvron et al., 2023), without its tables of words, which its callers keep."""

from typing import Any

import flax.linen as nn
import jax

from hast_jax.core.padding import Array
from hast_jax.models.layers.arithmetic import Arithmetic
from hast_jax.models.transformer.layers import Architecture, Projections, Sight, Transformer
from hast_jax.models.transformer.loading import LayerNames, architecture_of, load_layers
from hast_jax.models.transformer.rotary import Rotation, frequencies_of
from hast_jax.pretrained.weights import Params, Weights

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

    @nn.compact
    def __call__(
        self, vectors: jax.Array, positions: Array, mask: jax.Array, past: Projections | None = None
    ) -> tuple[jax.Array, Projections]:
        """Returns the last hidden states of the embeddings `vectors` [B, Q, width]."""
        sight = Sight(mask, rotation=Rotation.of(positions, self.frequencies))
        layers = Transformer(self.architecture, self.arithmetic, name="transformer")
        hidden, own = layers(vectors, past, sight)
        return self.architecture.norm("norm")(hidden), own._replace(queries=None)


def load_llama(
    weights: Weights, prefix: str, config: dict[str, Any], arithmetic: Arithmetic
) -> tuple[Llama, Params]:
    """`prefix` starts the names of the model's tensors."""
    names = LayerNames(
        layer=prefix + ".layers.{}",
        projections=("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
        attended="self_attn.o_proj",
        attention_norm="input_layernorm",
        widen="mlp.gate_proj",
        gated="mlp.up_proj",
        narrow="mlp.down_proj",
        mlp_norm="post_attention_layernorm",
    )
    if config.get("attention_bias") or config.get("mlp_bias"):
        raise weights.unsuitable("its layers have biases, which Llama's do not")
    config = _DEFAULTS | config
    config["layer_norm_eps"] = config["rms_norm_eps"]
    sizes = architecture_of(weights, names, config, norm_first=True, rms_norm=True, biases=False)
    params = {
        "transformer": load_layers(weights, names, sizes),
        "norm": weights.layer_norm(f"{prefix}.norm", bias=False),
    }
    return Llama(sizes, frequencies_of(weights, config, sizes.head_width), arithmetic), params
