"""Products with weights, which are nearly all of the work, in float32 or bfloat16.

Only their operands are rounded. Their sums, the weights and everything else stay float32.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax import step_shape
from hast_jax.recipes.settings import ModelSettings

_precision = jax.make_user_context("float32")


def precision_of(settings: ModelSettings) -> str:
    automatic = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    return settings.precision.replace("auto", automatic)


@contextlib.contextmanager
def computed_as(settings: ModelSettings) -> Iterator[None]:
    """Gives what is traced inside it the model's precision and step shape.

    It must enclose `jax.grad` to reach the gradient.
    """
    with (
        _precision(precision_of(settings)),
        step_shape.shaped(settings.step_shape),
        # By default a GPU or TPU would round every other product too, and with them the scores.
        jax.default_matmul_precision("highest"),
    ):
        yield


def matmul(rows: jax.Array, kernel: jax.Array) -> jax.Array:
    """`rows` [..., I] times `kernel` [I, J]."""
    if _precision.value == "float32":
        return rows @ kernel
    flat = _rounded(rows.reshape(-1, rows.shape[-1]), kernel)
    return flat.reshape(*rows.shape[:-1], kernel.shape[1])


def as_operand(kernel: jax.Array) -> jax.Array:
    """Rounds as `matmul` would, so that a loop need not do so at each turn. It has no gradient."""
    return kernel if _precision.value == "float32" else kernel.astype(jnp.bfloat16)


def dot_with_vector(rows: jax.Array, vector: jax.Array) -> jax.Array:
    """`rows` [..., I] times `vector` [I], in full precision. In wide steps, vectors broadcast."""
    # An accelerator fuses a sum with what computes the rows, where a product would store them.
    return jnp.sum(rows * vector, axis=-1) if step_shape.is_wide() else rows @ vector


@jax.custom_vjp
def _rounded(left: jax.Array, right: jax.Array) -> jax.Array:
    halves = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)
    return jnp.matmul(*halves, precision="default", preferred_element_type=jnp.float32)


def _forward(left: jax.Array, right: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return _rounded(left, right), (left.astype(jnp.bfloat16), right.astype(jnp.bfloat16))


def _backward(saved: tuple[jax.Array, jax.Array], d_out: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Autodiff would leave `d_out` in float32, and round the results."""
    left, right = saved
    return _rounded(d_out, right.T), _rounded(left.T, d_out)


_rounded.defvjp(_forward, _backward)


def _dot_general(rows: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
    return matmul(rows, kernel)


Dense = functools.partial(nn.Dense, dot_general=_dot_general)
