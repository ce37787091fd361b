"""How a vision transformer cuts a picture into tokens."""

import jax


def patches_of(grids: jax.Array, side: int) -> jax.Array:
    """Cuts square grids [photos, n, n, C] into smaller squares, and flattens each into a row."""
    photos, along = len(grids), grids.shape[1] // side
    return (
        grids.reshape(photos, along, side, along, -1).swapaxes(2, 3).reshape(photos, along**2, -1)
    )
