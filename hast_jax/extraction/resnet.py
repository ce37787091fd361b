"""ResNet (He et al., 2016) with bottlenecks, on photos that are padded to a common size.

What lies outside a photo is zeroed before each layer that looks at neighbours. So the features are
those of the photo alone, and a few padded sizes serve for all photos.
"""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hast_jax.extraction.winograd import WinogradConv, is_faster, transform_kernel
from hast_jax.models.transformer.loading import stacked_layers
from hast_jax.pretrained.weights import Params, Weights

STRIDE = 32  # pixels along a cell of the last map
_EPSILON = 1e-5


def inside(maps: jax.Array, sides: jax.Array, stride: int) -> jax.Array:
    """Marks the cells [photos, rows, columns] of each photo, whose pixels number `sides`."""
    rows, columns = (stride * jnp.arange(count)[None] for count in maps.shape[1:3])
    return (rows < sides[:, :1])[:, :, None] & (columns < sides[:, 1:])[:, None]


class _Bottleneck(nn.Module):
    inner_width: int
    step: int
    first: bool  # The first block of a stage projects its shortcut.
    winograd: bool

    @nn.compact
    def __call__(self, maps: jax.Array, real: jax.Array) -> tuple[jax.Array, None]:
        width, step = self.inner_width, self.step
        inner = nn.relu(nn.Dense(width, name="narrow")(maps)) * real[..., None]
        if self.winograd:
            inner = WinogradConv(width, name="spatial")(inner)
        else:
            inner = nn.Conv(width, (3, 3), step, padding=1, name="spatial")(inner)
        if self.first:
            maps = nn.Dense(4 * width, name="shortcut")(maps[:, ::step, ::step])
        return nn.relu(maps + nn.Dense(4 * width, name="widen")(nn.relu(inner))), None


class ResNet(nn.Module):
    width: int  # after the first convolution
    depths: tuple[int, ...]
    winograd: bool

    @nn.compact
    def __call__(self, pixels: jax.Array, sides: jax.Array) -> jax.Array:
        stem = nn.Conv(self.width, (7, 7), 2, padding=3, name="stem")
        maps = stem(pixels * inside(pixels, sides, 1)[..., None])
        maps = nn.relu(maps) * inside(maps, sides, 2)[..., None]
        maps, stride = nn.max_pool(maps, (3, 3), (2, 2), [(1, 1)] * 2), 4
        for stage, depth in enumerate(self.depths):
            width, step = self.width << stage, 2 if stage else 1
            first = _Bottleneck(width, step, True, False, name=f"first{stage}")
            maps, _ = first(maps, inside(maps, sides, stride))
            stride *= step
            # One compiled block serves the rest of the stage.
            rest = nn.scan(_Bottleneck, {"params": 0}, in_axes=nn.broadcast, length=depth - 1)
            blocks = rest(width, 1, False, _by_winograd(self, stage), name=f"rest{stage}")
            maps, _ = blocks(maps, inside(maps, sides, stride))
        return maps


def _by_winograd(model: ResNet, stage: int) -> bool:
    """Tells it for the blocks after a stage's first. Stage 0 has too few channels to repay it."""
    return model.winograd and stage > 0


def resnet_of(weights: Weights, prefix: str) -> ResNet:
    """`prefix` starts the names of its tensors, which are those that timm gives them."""

    def depth(stage: int) -> int:
        names = (f"{prefix}.layer{stage}.{block}.conv3.weight" for block in itertools.count())
        return sum(itertools.takewhile(bool, map(weights.__contains__, names)))

    width = weights.shape(f"{prefix}.conv1.weight")[0]
    return ResNet(width, tuple(map(depth, (1, 2, 3, 4))), is_faster())


def load_resnet(weights: Weights, prefix: str, model: ResNet) -> Params:
    def folded(start: str, convolution: str, norm: str) -> Params:
        """Frozen batch normalisation becomes part of the convolution before it."""
        parts = "weight", "bias", "running_mean", "running_var"
        scale, shift, mean, variance = (weights.tensor(f"{start}.{norm}.{own}") for own in parts)
        factors = scale / np.sqrt(variance + _EPSILON)
        kernel = weights.convolution(f"{start}.{convolution}", bias=False)["kernel"] * factors
        pointwise = kernel.shape[:2] == (1, 1)
        return {"kernel": kernel[0, 0] if pointwise else kernel, "bias": shift - mean * factors}

    def block(stage: int, number: int) -> Params:
        start = f"{prefix}.layer{stage + 1}.{number}"
        names = enumerate(("narrow", "spatial", "widen"), start=1)
        params = {name: folded(start, f"conv{n}", f"bn{n}") for n, name in names}
        if number and _by_winograd(model, stage):
            params["spatial"]["kernel"] = transform_kernel(params["spatial"]["kernel"])
        if not number:
            params["shortcut"] = folded(start, "downsample.0", "downsample.1")
        return params

    params = {"stem": folded(prefix, "conv1", "bn1")}
    for stage, depth in enumerate(model.depths):
        params[f"first{stage}"], *rest = (block(stage, number) for number in range(depth))
        params[f"rest{stage}"] = stacked_layers(rest)
    return params
