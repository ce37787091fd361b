"""VGG-16 (Simonyan and Zisserman, 2015), up to pool5 or fc7."""

import flax.linen as nn
import jax

from hast_jax.extraction.winograd import WinogradConv, transform_kernel
from hast_jax.pretrained.weights import Params, Weights

SIDE = 224
GRID = 7

# The convolutions' numbers in the weights file. Pooling follows each stage.
_STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
_CONVOLUTIONS = [f"features.{number}" for stage in _STAGES for number in stage]
_DENSE = ["pre_logits.fc1", "pre_logits.fc2"]


class Vgg16(nn.Module):
    channels: tuple[int, ...]  # of each convolution
    dense_widths: tuple[int, ...]  # of fc6 and fc7, or empty to stop at pool5
    winograd: bool

    @nn.compact
    def __call__(self, pixels: jax.Array) -> jax.Array:
        """Turns normalised pixels [photos, SIDE, SIDE, 3] into features [photos, R, F]."""
        maps, channels = pixels, iter(self.channels)
        for stage in _STAGES:
            for number in stage:
                maps = nn.relu(self._convolution(f"features.{number}", next(channels))(maps))
            maps = _pool(maps)
        regions = maps.reshape(len(maps), 1 if self.dense_widths else GRID**2, -1)
        for name, width in zip(_DENSE, self.dense_widths, strict=False):
            regions = nn.relu(nn.Dense(width, name=name)(regions))
        return regions

    def _convolution(self, name: str, channels: int) -> nn.Module:
        if _by_winograd(self, name):
            return WinogradConv(channels, name=name)
        return nn.Conv(channels, (3, 3), name=name)


def _pool(maps: jax.Array) -> jax.Array:
    return nn.max_pool(maps, (2, 2), (2, 2))


def _by_winograd(model: Vgg16, name: str) -> bool:
    # The first stage has too few channels to repay the transforms.
    return model.winograd and name not in _CONVOLUTIONS[:2]


def build(weights: Weights, fc7: bool) -> Vgg16:
    def widths(layers: list[str]) -> tuple[int, ...]:
        return tuple(weights.shape(f"{name}.bias")[0] for name in layers)

    # An accelerator's compiler picks a fast algorithm itself.
    on_cpu = jax.default_backend() == "cpu"
    return Vgg16(widths(_CONVOLUTIONS), widths(_DENSE) if fc7 else (), winograd=on_cpu)


def load(model: Vgg16, weights: Weights) -> Params:
    params = {name: weights.convolution(name) for name in _CONVOLUTIONS}
    for name, layer in params.items():
        if _by_winograd(model, name):
            layer["kernel"] = transform_kernel(layer["kernel"])
    return params | {name: weights.dense(name) for name in _DENSE if model.dense_widths}
