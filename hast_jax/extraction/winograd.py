"""3 x 3 convolution by Winograd's F(4 x 4, 3 x 3), as in Lavin and Gray (2016).

A tile of 4 x 4 outputs takes 36 products for each pair of channels, in place of 144.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

_TILE, _WINDOW = 4, 6


def _transforms() -> list[np.ndarray]:
    """Returns the matrices that evaluate inputs and kernels at six points, and interpolate."""

    def evaluation(terms: int) -> np.ndarray:
        at_infinity = np.eye(terms)[-1:]
        return np.vstack([np.vander([0, 1, -1, 2, -2], terms, increasing=True), at_infinity])

    along_one_axis = np.linalg.inv(evaluation(_WINDOW)).T, evaluation(3), evaluation(_TILE).T
    return [np.kron(matrix, matrix).astype(np.float32) for matrix in along_one_axis]


_INPUTS, _KERNELS, _OUTPUTS = _transforms()


def is_faster() -> bool:
    """An accelerator's compiler picks a fast algorithm itself."""
    return jax.default_backend() == "cpu"


def transform_kernel(kernel: np.ndarray) -> np.ndarray:
    """Turns nn.Conv's [3, 3, in, out] into WinogradConv's [36, in, out]."""
    return np.tensordot(_KERNELS, kernel.reshape(9, *kernel.shape[2:]), 1)


class WinogradConv(nn.Module):
    """Gives what nn.Conv(features, (3, 3)) gives."""

    features: int

    @nn.compact
    def __call__(self, maps: jax.Array) -> jax.Array:
        count, rows, columns, channels = maps.shape
        shape = _WINDOW**2, channels, self.features
        kernel = self.param("kernel", nn.initializers.zeros, shape)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        tiles = -(-rows // _TILE), -(-columns // _TILE)
        inputs = _INPUTS @ _windows(maps, tiles).reshape(_WINDOW**2, -1)
        products = inputs.reshape(_WINDOW**2, -1, channels) @ kernel
        outputs = _OUTPUTS @ products.reshape(_WINDOW**2, -1)
        tiled = outputs.reshape(_TILE, _TILE, count, *tiles, -1).transpose(2, 3, 0, 4, 1, 5)
        return tiled.reshape(count, tiles[0] * _TILE, -1, self.features)[:, :rows, :columns] + bias


def _windows(maps: jax.Array, tiles: tuple[int, int]) -> jax.Array:
    """Returns the inputs of every tile: [36, photos, *tiles, channels]."""
    margins = [
        (1, own * _TILE - side + 1) for own, side in zip(tiles, maps.shape[1:3], strict=True)
    ]
    padded = jnp.pad(maps, ((0, 0), *margins, (0, 0)))
    spans = [(own - 1) * _TILE + 1 for own in tiles]

    def at(place: jax.Array) -> jax.Array:
        corner = 0, *jnp.divmod(place, _WINDOW), 0
        shifted = jax.lax.dynamic_slice(padded, corner, (len(maps), *spans, maps.shape[-1]))
        return shifted[:, ::_TILE, ::_TILE]

    # Stacking the slices is as fast, but takes ten times as long to compile.
    return jax.lax.map(at, jnp.arange(_WINDOW**2))
