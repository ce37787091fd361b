"""The pretrained networks by name, and how a photo becomes their features."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.errors
import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from hast_jax.core import parallel
from hast_jax.errors import UserError
from hast_jax.extraction import dinov2, vgg
from hast_jax.extraction.photos import users_photo
from hast_jax.pretrained.hub import download
from hast_jax.pretrained.weights import CONFIG, TENSORS, Params, Weights

_FILES = CONFIG, TENSORS
# ImageNet's colour statistics, with which all of them were trained.
_MEAN = np.array([0.485, 0.456, 0.406], np.float32).reshape(1, 1, 1, 3)
_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32).reshape(1, 1, 1, 3)


@dataclasses.dataclass(frozen=True)
class Backbone:
    repository: str
    revision: str  # fixed, so that features extracted years apart agree
    build: Callable[[Weights], Any]
    load: Callable[[Any, Weights], Params]
    side: int  # of the resized photo
    resampling: Image.Resampling
    grid: int  # regions along a side


def _dinov2(size: str, revision: str) -> Backbone:
    geometry = dinov2.SIDE, Image.Resampling.BICUBIC, dinov2.GRID
    return Backbone(f"facebook/dinov2-{size}", revision, dinov2.build, dinov2.load, *geometry)


def _vgg16(fc7: bool) -> Backbone:
    repository, revision = "timm/vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f"
    geometry = vgg.SIDE, Image.Resampling.BILINEAR, 1 if fc7 else vgg.GRID
    build = functools.partial(vgg.build, fc7=fc7)
    return Backbone(repository, revision, build, vgg.load, *geometry)


BACKBONES = {
    "dinov2-small": _dinov2("small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    "dinov2-base": _dinov2("base", "f9e44c814b77203eaa57a6bdbbd535f21ede1415"),
    "vgg16-pool5": _vgg16(fc7=False),
    "vgg16-fc7": _vgg16(fc7=True),
}
_DINOV2_BY_WIDTH = {384: "dinov2-small", 768: "dinov2-base"}


class Extractor:
    """A backbone with its weights, which reach the devices when first used."""

    def __init__(self, name: str, weights: Path | None = None) -> None:
        if name not in BACKBONES:
            raise UserError(f'There is no backbone "{name}". Use one of {", ".join(BACKBONES)}.')
        self.name = name
        self._backbone = backbone = BACKBONES[name]
        published = backbone.repository, backbone.revision
        folder = weights or download(*published, _FILES, _FILES, "--weights")
        self._weights = Weights(folder, "--weights", "--backbone and --weights")
        self.digest = self._weights.digest
        self._model = backbone.build(self._weights)
        if isinstance(self._model, dinov2.Dinov2):
            actual = _DINOV2_BY_WIDTH.get(self._model.width, name)
            if actual != name:
                raise self._weights.unsuitable(f"it is {actual}, not {name}")
        self._photo_shape = backbone.side, backbone.side, 3
        self._mapped = parallel.map_batches(self._forward)

    def features(self, photo: Image.Image) -> tuple[np.ndarray, np.ndarray]:
        """Features [R, F] in half precision, and boxes [R, 4]."""
        photo = users_photo(photo)
        return self.batch_features([self.pixels(photo)], 1)[0], self.boxes(np.array(photo.size))

    def pixels(self, photo: Image.Image) -> np.ndarray:
        """Returns all of an RGB photo, squeezed into the network's square."""
        return np.asarray(photo.resize(self._photo_shape[:2], self._backbone.resampling))

    def boxes(self, sizes: np.ndarray) -> np.ndarray:
        """Turns width and height [..., 2] into x1, y1, x2, y2 [..., R, 4], row by row."""
        grid = self._backbone.grid
        rows, columns = np.divmod(np.arange(grid**2), grid)
        corners = np.stack([columns, rows, columns + 1, rows + 1], axis=-1) / grid
        return (corners * np.tile(sizes, 2)[..., None, :]).astype(np.float32)

    def batch_features(self, pixels: list[np.ndarray], batch_size: int) -> np.ndarray:
        """Returns [photos, R, F]. A short batch is padded, so each `batch_size` compiles once."""
        devices, shape = parallel.device_count(), self._photo_shape
        batch = np.zeros((devices, -(-batch_size // devices), *shape), np.uint8)
        batch.reshape(-1, *shape)[: len(pixels)] = np.reshape(pixels, (-1, *shape))
        features = np.concatenate(np.asarray(self._mapped(self._params, batch)))[: len(pixels)]
        if not np.isfinite(features).all():
            raise self._weights.unsuitable("it gives features that half precision cannot hold")
        return features

    @functools.cached_property
    def _params(self) -> Params:
        try:
            params = self._backbone.load(self._model, self._weights)
            jax.eval_shape(self._forward, params, np.zeros((1, *self._photo_shape), np.uint8))
        except (flax.errors.ScopeParamShapeError, ValueError) as error:
            raise self._weights.unsuitable("its layers have other shapes") from error
        return parallel.replicate(params)

    def _forward(self, params: Params, pixels: jax.Array) -> jax.Array:
        normalised = (pixels.astype(jnp.float32) / 255 - _MEAN) / _DEVIATION
        # Accelerators round products by default, and their features would differ from a CPU's.
        with jax.default_matmul_precision("highest"):
            return self._model.apply({"params": params}, normalised).astype(jnp.float16)
