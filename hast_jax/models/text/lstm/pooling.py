"""Weighted sums of the rows that an LSTM keeps for its prefixes."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from hast_jax.models.layers.arithmetic import take_rows


class Terms(NamedTuple):
    """Each field is [chunks, width], in order of `sentence`, which is too large in padding."""

    weight: jax.Array
    row: jax.Array
    sentence: jax.Array


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def weighted_sums(sentences: int, rows: jax.Array, terms: Terms) -> jax.Array:
    """Returns each sentence's sum [sentences, D] over its terms of `weight * rows[row]`.

    The terms go a chunk at a time, which keeps them in a CPU's cache. Autodiff would then add up a
    gradient of all `rows` for each chunk, so the gradient is written out.
    """

    def add(sums: jax.Array, own: Terms) -> tuple[jax.Array, None]:
        values = own.weight[:, None] * take_rows(rows, own.row)
        return sums.at[own.sentence].add(values, indices_are_sorted=True, mode="drop"), None

    return lax.scan(add, jnp.zeros((sentences, rows.shape[1]), rows.dtype), terms)[0]


def _backward(_: int, saved: tuple[jax.Array, Terms], d_sums: jax.Array) -> tuple[jax.Array, Terms]:
    rows, terms = saved

    def pull_back(d_rows: jax.Array, own: Terms) -> tuple[jax.Array, jax.Array]:
        d_terms = d_sums.at[own.sentence].get(mode="fill", fill_value=0)
        d_weight = jnp.sum(d_terms * take_rows(rows, own.row), axis=-1)
        return d_rows.at[own.row].add(own.weight[:, None] * d_terms), d_weight

    d_rows, d_weights = lax.scan(pull_back, jnp.zeros_like(rows), terms)
    return d_rows, Terms(d_weights, None, None)  # type: ignore[arg-type]


weighted_sums.defvjp(lambda count, *rest: (weighted_sums(count, *rest), rest), _backward)
