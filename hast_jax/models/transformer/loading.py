"""Lays a family's published layers out as the transformer's weights."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from hast_jax.models.transformer.layers import ACTIVATIONS, Architecture
from hast_jax.pretrained.weights import Params, Weights

_OTHER_SHAPES = "its shapes are not those of the config.json beside it"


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
    gated: str | None = None  # The activation of `widen` multiplies this one's output.


def architecture_of(
    weights: Weights, names: LayerNames, config: Any, **family: bool
) -> Architecture:
    """`family` holds the fields that the published `config` does not describe."""
    (inner_width, width), (query_width, _), (key_width, _) = (
        weights.shape(f"{names.layer.format(0)}.{name}.weight")
        for name in (names.widen, *names.projections[:2])
    )
    match config:
        case {"hidden_act": activation} if str(activation) not in ACTIVATIONS:
            raise weights.unsuitable(
                f"its activation is {activation}, not {', '.join(ACTIVATIONS)}"
            )
        case {"position_embedding_type": kind} if kind not in ("absolute", None):
            raise weights.unsuitable(f"its positions are {kind}, not absolute")
        case {
            "num_hidden_layers": int(depth),
            "num_attention_heads": int(heads),
            "layer_norm_eps": float(epsilon),
        } if depth > 0 and heads > 0 and query_width % heads == 0:
            return Architecture(
                width=width,
                depth=depth,
                heads=heads,
                key_heads=heads * key_width // query_width,
                head_width=query_width // heads,
                inner_width=inner_width,
                epsilon=epsilon,
                activation=config.get("hidden_act", "gelu"),
                gated=names.gated is not None,
                **family,
            )
    raise weights.unsuitable("the config.json beside it does not describe it")


def load_layers(weights: Weights, names: LayerNames, architecture: Architecture) -> Params:
    def layer(start: str) -> Params:
        def dense(name: str) -> Params:
            return weights.dense(f"{start}.{name}", architecture.biases)

        def norm(name: str) -> Params:
            return weights.layer_norm(f"{start}.{name}", not architecture.rms_norm)

        projections = list(map(dense, names.projections))
        outputs = [dense(names.attended), dense(names.narrow)]
        for output, scale in zip(outputs, names.scales or (), strict=False):
            factors = weights.tensor(f"{start}.{scale}")
            output.update({part: array * factors for part, array in output.items()})
        return {
            "projections": _joined(projections, lambda parts: np.concatenate(parts, axis=-1)),
            "attended": outputs[0],
            "attention_norm": norm(names.attention_norm),
            "widen": dense(names.widen),
            "narrow": outputs[1],
            "mlp_norm": norm(names.mlp_norm),
        } | ({"gated": dense(names.gated)} if names.gated else {})

    try:
        layers = [layer(names.layer.format(number)) for number in range(architecture.depth)]
        return {"layers": stacked_layers(layers)}
    except ValueError as error:
        raise weights.unsuitable(_OTHER_SHAPES) from error


def shapes_of(model: nn.Module, *inputs: Any) -> Params:
    """Returns the shapes of the weights that a model needs for those inputs."""
    return jax.eval_shape(lambda: model.init(jax.random.key(0), *inputs))["params"]


def require_shapes(weights: Weights, params: Params, shapes: Params) -> None:
    """A tensor of the wrong shape might broadcast, and give wrong results without an error."""
    if jax.tree.map(np.shape, params) != jax.tree.map(np.shape, shapes):
        raise weights.unsuitable(_OTHER_SHAPES)


def stacked_layers(layers: Sequence[Params]) -> Params:
    """Gives the weights of like layers a leading axis, which a scan runs over."""
    return _joined(layers, np.stack)


def _joined(trees: Sequence[Params], join: Callable[[Any], np.ndarray]) -> Params:
    return jax.tree.map(lambda *parts: join(parts), *trees)
