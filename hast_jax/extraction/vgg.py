"""VGG-16 (Simonyan and Zisserman, 2015), up to pool5 or fc7."""

import flax.linen as nn
import jax
from PIL import Image

from hast_jax.extraction.backbone import GridBackbone
from hast_jax.extraction.winograd import WinogradConv, is_faster, transform_kernel
from hast_jax.pretrained.weights import Params, Weights

SIDE = 224
GRID = 7

# The convolutions' numbers in the weights file. Pooling follows each stage.
_STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
_CONVOLUTIONS = [f"features.{number}" for stage in _STAGES for number in stage]
_DENSE = ["pre_logits.fc1", "pre_logits.fc2"]


class _Network(nn.Module):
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


def _by_winograd(model: _Network, name: str) -> bool:
    # The first stage has too few channels to repay the transforms.
    return model.winograd and name not in _CONVOLUTIONS[:2]


class Vgg16(GridBackbone):
    side, resampling = SIDE, Image.Resampling.BILINEAR
    network: _Network

    def __init__(self, weights: Weights, fc7: bool) -> None:
        def widths(layers: list[str]) -> tuple[int, ...]:
            return tuple(weights.shape(f"{name}.bias")[0] for name in layers)

        self.weights, self.grid = weights, 1 if fc7 else GRID
        self.network = _Network(widths(_CONVOLUTIONS), widths(_DENSE) if fc7 else (), is_faster())

    def load(self) -> Params:
        params = {name: self.weights.convolution(name) for name in _CONVOLUTIONS}
        for name, layer in params.items():
            if _by_winograd(self.network, name):
                layer["kernel"] = transform_kernel(layer["kernel"])
        dense = _DENSE if self.network.dense_widths else []
        return params | {name: self.weights.dense(name) for name in dense}
