"""How a module computes: the precision of its products, and the shape of its steps."""

import dataclasses
import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from hast_jax.core.padding import Array
from hast_jax.models.layers.loops import chunks_of, map_rows

# A CPU multiplies a tall matrix up to twice as fast in chunks that stay in its caches.
_TOO_TALL, _ROWS_AT_ONCE = 8192, 256
WORTH_A_LOOP = 2**28  # Fewer multiplications do not repay compiling one.

# An accelerator rounds the operands of every product that does not ask for full precision.
exact_einsum = functools.partial(jnp.einsum, precision="highest")
exact_matmul = functools.partial(jnp.matmul, precision="highest")


@dataclasses.dataclass(frozen=True)
class Arithmetic:
    """Every part of a model has one, and hands it to its layers.

    With `bfloat16`, products with weights round their operands. Sums and weights stay float32.

    Narrow and wide steps give the same values. A CPU is fastest with the fewest operations, so
    narrow steps skip all padding, in loops whose length depends on the data. An accelerator pays
    for each kernel that it starts, so wide steps are few, of fixed number, and mask the padding.
    """

    bfloat16: bool = False
    wide: bool = False

    @classmethod
    def of(cls, precision: str, step_shape: str) -> Arithmetic:
        """Takes the config's values, in which `auto` stands for what suits the devices."""
        automatic = ("auto",) if jax.default_backend() != "cpu" else ()
        return cls(precision in ("bfloat16", *automatic), step_shape in ("wide", *automatic))

    def dense(self, features: int, **options: Any) -> nn.Dense:
        return nn.Dense(features, dot_general=self.dot_general, **options)

    def dot_general(self, rows: jax.Array, kernel: jax.Array, axes: Any, **_: Any) -> jax.Array:
        """Serves as the `dot_general` of Flax's dense and attention layers."""
        (of_rows, of_kernel), batch = axes
        first, count = rows.ndim - len(of_rows), len(of_kernel)
        if any(batch) or [*of_rows, *of_kernel] != [*range(first, rows.ndim), *range(count)]:
            return lax.dot_general(rows, kernel, axes, precision="highest")
        inner, outer = math.prod(kernel.shape[:count]), rows.shape[:first]
        product = self.matmul(rows.reshape(*outer, inner), kernel.reshape(inner, -1))
        return product.reshape(*outer, *kernel.shape[count:])

    def matmul(self, rows: jax.Array, kernel: jax.Array) -> jax.Array:
        """Multiplies `rows` [..., I] by the weights `kernel` [I, J]."""
        if rows.ndim == 2 and len(rows) > _TOO_TALL:
            return self.project(rows, kernel, jnp.zeros((), rows.dtype), jnp.ones(len(rows), bool))
        return self._product(rows, kernel)

    def project(
        self, rows: jax.Array, kernel: jax.Array, bias: jax.Array, in_use: jax.Array
    ) -> jax.Array:
        """Returns `rows @ kernel + bias`. Of the rows [N, I], it may skip those not `in_use`."""

        def of_chunk(weights: tuple[jax.Array, jax.Array], chunk: jax.Array) -> jax.Array:
            return self._product(chunk, weights[0]) + weights[1]

        if self.wide or len(rows) * kernel.size < WORTH_A_LOOP:
            return of_chunk((kernel, bias), rows)
        chunks = chunks_of(in_use, min(len(rows), _ROWS_AT_ONCE))
        return map_rows(of_chunk, (kernel, bias), rows, *chunks)

    def _product(self, rows: jax.Array, kernel: jax.Array) -> jax.Array:
        if not self.bfloat16:
            return exact_matmul(rows, kernel)
        flat = _rounded(rows.reshape(math.prod(rows.shape[:-1]), len(kernel)), kernel)
        return flat.reshape(*rows.shape[:-1], kernel.shape[1])

    def as_operand(self, kernel: jax.Array) -> jax.Array:
        """Rounds as `matmul` would, so that a loop need not do so at each turn."""
        return kernel.astype(jnp.bfloat16) if self.bfloat16 else kernel

    def dot_with_vector(self, rows: jax.Array, vector: jax.Array) -> jax.Array:
        """Multiplies `rows` [..., I] by `vector` [I] exactly. In wide steps, vectors broadcast."""
        # An accelerator fuses a sum with what computes the rows, where a product would store them.
        return jnp.sum(rows * vector, axis=-1) if self.wide else _dot(rows, vector)

    def unrolled(self, turns: int) -> int:
        """Returns a scan's `unroll`. Unrolled turns share kernels, but take longer to compile."""
        return turns if self.wide else 1


def take_rows(rows: jax.Array, index: Array) -> jax.Array:
    """Returns `rows[index]` without bounds checks."""
    return jnp.asarray(rows).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


@jax.custom_jvp
def _dot(rows: jax.Array, vector: jax.Array) -> jax.Array:
    """On a CPU the value is faster as a sum, and the gradient as a product."""
    # Without the barrier, XLA would store each operand of `rows` at full size.
    return jnp.sum(lax.optimization_barrier(rows * vector), axis=-1)


_dot.defjvp(lambda values, changes: (_dot(*values), jax.jvp(exact_matmul, values, changes)[1]))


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
