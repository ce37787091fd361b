"""Products with weights, which are nearly all of the work, in float32 or bfloat16.

Only their operands are rounded. Their sums, the weights and everything else stay float32.
"""

import contextlib
import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.settings import ModelSettings


def precision_of(settings: ModelSettings) -> contextlib.AbstractContextManager[Any]:
    """Holds for what is traced inside it. It must enclose `jax.grad` to reach the gradient."""
    automatic = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    return jax.default_matmul_precision(settings.precision.replace("auto", automatic))


def matmul(rows: jax.Array, kernel: jax.Array) -> jax.Array:
    """`rows` [..., I] times `kernel` [I, J]."""
    if jax.config.values["jax_default_matmul_precision"] != "bfloat16":
        return rows @ kernel
    # JAX's setting alone rounds nothing on a CPU, and means TensorFloat-32 on a GPU.
    flat = _rounded(rows.reshape(-1, rows.shape[-1]), kernel)
    return flat.reshape(*rows.shape[:-1], kernel.shape[1])


@jax.custom_vjp
def _rounded(left: jax.Array, right: jax.Array) -> jax.Array:
    halves = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)
    return jnp.matmul(*halves, preferred_element_type=jnp.float32)


def _forward(left: jax.Array, right: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return _rounded(left, right), (left, right)


def _backward(saved: tuple[jax.Array, jax.Array], d_out: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Autodiff would leave `d_out` in float32, and round the results."""
    left, right = saved
    return _rounded(d_out, right.T), _rounded(left.T, d_out)


_rounded.defvjp(_forward, _backward)


def _dot_general(rows: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
    return matmul(rows, kernel)


Dense = functools.partial(nn.Dense, dot_general=_dot_general)
