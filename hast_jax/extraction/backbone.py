"""What `extract` asks of a pretrained network, which prepares its photos and finds its regions."""

from collections.abc import Sequence
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from hast_jax.pretrained.weights import Params, Weights

Details = dict[str, np.ndarray]  # These are data sets of the feature file, with a row for a photo.


class Backbone:
    batch_on_accelerator: ClassVar[int] = 32  # photos for each device
    class_names: Sequence[str] = ()
    weights: Weights
    network: nn.Module
    # Most networks were trained with these colour statistics, which are ImageNet's.
    mean: Sequence[float] = 0.485, 0.456, 0.406
    deviation: Sequence[float] = 0.229, 0.224, 0.225

    def load(self) -> Params:
        raise NotImplementedError

    def resized(self, photo: Image.Image) -> Image.Image:
        raise NotImplementedError

    def canvas(self, height: int, width: int) -> tuple[int, int]:
        """Returns the sides that a batch is padded to, given the greatest of its resized photos."""
        raise NotImplementedError

    def regions(self, params: Params, pixels: jax.Array, sides: jax.Array) -> tuple[jax.Array, ...]:
        """Returns features [photos, R, F], and the findings [photos, ...] that `details` takes.

        Each photo fills the top left of its 8-bit `pixels`, up to its height and width in `sides`.
        """
        raise NotImplementedError

    def details(self, sizes: np.ndarray, findings: np.ndarray) -> Details:
        """Returns at least the boxes, in the pixels of photos with those widths and heights."""
        raise NotImplementedError

    def normalised(self, pixels: jax.Array) -> jax.Array:
        mean, deviation = np.array([self.mean, self.deviation], np.float32).reshape(2, 1, 1, 1, 3)
        return (pixels.astype(jnp.float32) / 255 - mean) / deviation


class GridBackbone(Backbone):
    """Squeezes the whole photo into a square. Its regions are the cells of a grid, row by row."""

    side: int
    grid: int  # regions along a side
    resampling: Image.Resampling

    def resized(self, photo: Image.Image) -> Image.Image:
        return photo.resize((self.side, self.side), self.resampling)

    def canvas(self, height: int, width: int) -> tuple[int, int]:
        return self.side, self.side

    def regions(self, params: Params, pixels: jax.Array, sides: jax.Array) -> tuple[jax.Array, ...]:
        features = self.network.apply({"params": params}, self.normalised(pixels))
        return jnp.asarray(features), jnp.zeros((len(pixels), 0))

    def details(self, sizes: np.ndarray, findings: np.ndarray) -> Details:
        rows, columns = np.divmod(np.arange(self.grid**2), self.grid)
        corners = np.stack([columns, rows, columns + 1, rows + 1], axis=-1) / self.grid
        return {"boxes": in_pixels(corners, sizes)}


def in_pixels(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Scales x1, y1, x2, y2 [..., R, 4] from 0 to 1 by widths and heights [photos, 2]."""
    return (corners * np.tile(sizes, 2)[:, None]).astype(np.float32)
