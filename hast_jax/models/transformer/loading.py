"""Lays a family's published layers out as the transformer's weights."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from hast_jax.models.transformer.layers import Architecture
from hast_jax.pretrained.weights import Params, Weights


class LayerNames(NamedTuple):
    """What a family calls the parts of a layer. `layer` has a place for the layer's number."""

    layer: str
    projections: tuple[str, ...]  # of queries, keys and values
    attended: str
    attention_norm: str
    widen: str
    narrow: str
    mlp_norm: str
    scales: tuple[str, str] | None = None  # They multiply the outputs of `attended` and `narrow`.


def architecture_of(weights: Weights, names: LayerNames, norm_first: bool = False) -> Architecture:
    inner_width, width = weights.shape(f"{names.layer.format(0)}.{names.widen}.weight")
    match weights.config():
        case {"hidden_act": activation} if activation != "gelu":
            raise weights.unsuitable(f"its activation is {activation}, not gelu")
        case {"position_embedding_type": kind} if kind not in ("absolute", None):
            raise weights.unsuitable(f"its positions are {kind}, not absolute")
        case {
            "num_hidden_layers": int(depth),
            "num_attention_heads": int(heads),
            "layer_norm_eps": float(epsilon),
        } if depth > 0 and heads > 0 and width % heads == 0:
            sizes = {"width": width, "depth": depth, "heads": heads, "inner_width": inner_width}
            return Architecture(**sizes, epsilon=epsilon, norm_first=norm_first)
    raise weights.unsuitable("the config.json beside it does not describe it")


def load_layers(weights: Weights, names: LayerNames, depth: int) -> Params:
    def layer(start: str) -> Params:
        projections = [weights.dense(f"{start}.{name}") for name in names.projections]
        outputs = [weights.dense(f"{start}.{name}") for name in (names.attended, names.narrow)]
        for output, scale in zip(outputs, names.scales or (), strict=False):
            factors = weights.tensor(f"{start}.{scale}")
            output.update({part: array * factors for part, array in output.items()})
        return {
            "projections": _joined(projections, lambda parts: np.concatenate(parts, axis=-1)),
            "attended": outputs[0],
            "attention_norm": weights.layer_norm(f"{start}.{names.attention_norm}"),
            "widen": weights.dense(f"{start}.{names.widen}"),
            "narrow": outputs[1],
            "mlp_norm": weights.layer_norm(f"{start}.{names.mlp_norm}"),
        }

    return {"layers": _joined([layer(names.layer.format(i)) for i in range(depth)], np.stack)}


def _joined(trees: list[Params], join: Callable[[Any], np.ndarray]) -> Params:
    return jax.tree.map(lambda *parts: join(parts), *trees)
