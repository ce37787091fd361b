"""DETR (Carion et al., 2020): a detector, whose regions are the objects that it finds."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from hast_jax.core.padding import NONE
from hast_jax.extraction.backbone import Backbone, Details, in_pixels
from hast_jax.extraction.detr_transformer import DetrTransformer
from hast_jax.extraction.resnet import STRIDE, ResNet, inside, load_resnet, resnet_of
from hast_jax.pretrained.weights import Params, Weights

SHORTER_SIDE, LONGEST_SIDE = 800, 1333
LEAST_PROBABILITY = 0.5  # of an object's class
# Each size compiles once. These fit photos of 1:1, 5:4, 4:3, 3:2 and any longer shape.
_CANVAS_SIDES = 800, 1024, 1088, 1216, 1344
_RESNET = "model.backbone.conv_encoder.model"


class _Network(nn.Module):
    resnet: ResNet
    transformer: DetrTransformer
    width: int
    classes: int

    @nn.compact
    def __call__(self, pixels: jax.Array, sides: jax.Array) -> tuple[jax.Array, ...]:
        """Returns each query's vector, its classes' probabilities, and its centre and size."""
        maps = nn.Dense(self.width, name="projection")(self.resnet(pixels, sides))
        hidden = vectors = self.transformer(maps, inside(maps, sides, STRIDE))
        for layer in range(2):
            hidden = nn.relu(nn.Dense(self.width, name=f"box{layer}")(hidden))
        # The last logit stands for "no object".
        chances = nn.softmax(nn.Dense(self.classes + 1, name="classifier")(vectors))[..., :-1]
        return vectors, chances, nn.sigmoid(nn.Dense(4, name="box2")(hidden))


class Detr(Backbone):
    """Objects come likeliest first. A photo without any keeps its likeliest region, unnamed."""

    batch_on_accelerator: ClassVar[int] = 4
    network: _Network

    def __init__(self, weights: Weights) -> None:
        self.weights, config = weights, weights.config()
        try:
            _require_plain(config)
            labels, transformer = config["id2label"], DetrTransformer.of(config)
            self.class_names = [str(labels[str(number)]) for number in range(len(labels))]
            sizes = int(config["d_model"]), len(labels)
        except (KeyError, TypeError, ValueError) as error:
            reason = "the config.json beside it does not describe it as plain DETR"
            raise weights.unsuitable(reason) from error
        self.network = _Network(resnet_of(weights, _RESNET), transformer, *sizes)

    def load(self) -> Params:
        weights = self.weights
        return {
            "resnet": load_resnet(weights, _RESNET, self.network.resnet),
            "transformer": self.network.transformer.load(weights),
            "projection": weights.dense("model.input_projection"),
            "classifier": weights.dense("class_labels_classifier"),
        } | {f"box{layer}": weights.dense(f"bbox_predictor.layers.{layer}") for layer in range(3)}

    def resized(self, photo: Image.Image) -> Image.Image:
        """Rounds as the publisher does, since a pixel more or less moves the boxes."""
        shorter, longer = sorted(photo.size)
        wanted: float = SHORTER_SIDE
        if longer / shorter * SHORTER_SIDE > LONGEST_SIDE:
            wanted = LONGEST_SIDE * shorter / longer
        if round(wanted) == shorter and longer <= _CANVAS_SIDES[-1]:
            return photo
        size = max(round(wanted), 1), int(wanted * longer / shorter)
        upright = photo.width < photo.height
        return photo.resize(size if upright else size[::-1], Image.Resampling.BILINEAR)

    def canvas(self, height: int, width: int) -> tuple[int, int]:
        rows, columns = np.searchsorted(_CANVAS_SIDES, [height, width])
        return _CANVAS_SIDES[rows], _CANVAS_SIDES[columns]

    def regions(self, params: Params, pixels: jax.Array, sides: jax.Array) -> tuple[jax.Array, ...]:
        """A region's findings are its four corners from 0 to 1, and then its class."""
        results: Any = self.network.apply({"params": params}, self.normalised(pixels), sides)
        order = jnp.argsort(-results[1].max(axis=-1))[..., None]
        vectors, chances, boxes = (jnp.take_along_axis(own, order, axis=1) for own in results)
        centres, halves = boxes[..., :2], boxes[..., 2:] / 2
        corners = jnp.concatenate([centres - halves, centres + halves], axis=-1).clip(0, 1)
        found = chances.max(axis=-1, keepdims=True) > LEAST_PROBABILITY
        classes = jnp.where(found, chances.argmax(axis=-1, keepdims=True), NONE)
        kept = found.at[:, 0].set(True)
        return vectors * kept, jnp.concatenate([corners * kept, classes], axis=-1, dtype=float)

    def details(self, sizes: np.ndarray, findings: np.ndarray) -> Details:
        classes = findings[..., 4].astype(np.int16)
        counts = np.maximum(np.sum(classes != NONE, axis=1, dtype=np.int32), 1)
        return {
            "boxes": in_pixels(findings[..., :4], sizes),
            "classes": classes,
            "num_boxes": counts,
        }


def _require_plain(config: dict[str, Any]) -> None:
    """The tensors of these variants have the same names and shapes as the plain model's."""
    kind = config["model_type"], config["activation_function"], config["position_embedding_type"]
    if kind != ("detr", "relu", "sine") or config["dilation"]:
        raise ValueError(kind)
