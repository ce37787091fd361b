import functools

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hast_jax.models.transformer.chunks import sum_over_chunks

ROWS, TEXTS, WIDTH = 3, 7, 5
VALUES = np.random.default_rng(0).normal(size=(ROWS, TEXTS, WIDTH)).astype(np.float32)


def products(values, chunks):
    """Each token times the sum of its text, which is right only if no text is split."""
    own = values[chunks.rows[:, None], chunks.texts, chunks.offsets] * chunks.real
    totals = jnp.sum(chunks.same_text() * own[:, None], axis=-1)
    return jnp.zeros((ROWS, TEXTS)).at[chunks.rows[:, None], chunks.texts].add(own * totals)


@functools.partial(jax.jit, static_argnums=1)
def chunked(lengths, at_once):
    def total(values):
        squares = sum_over_chunks(products, values, lengths, WIDTH, at_once)
        return squares.sum(), squares

    turns = sum_over_chunks(lambda *_: jnp.ones(()), (), lengths, WIDTH, at_once)
    return *jax.grad(total, has_aux=True)(VALUES), turns


@given(arrays(np.int32, (ROWS, TEXTS), elements=st.integers(0, WIDTH)), st.sampled_from([1, 4]))
def test_every_text_is_read_once_and_whole_in_as_few_chunks_as_their_order_allows(lengths, at_once):
    real = np.arange(WIDTH) < lengths[..., None]
    sums = (VALUES * real).sum(axis=-1)
    gradient, squares, turns = chunked(lengths, at_once)
    np.testing.assert_allclose(squares, sums**2, atol=1e-5)
    np.testing.assert_allclose(gradient, 2 * sums[..., None] * real, atol=1e-5)

    chunks = 0
    for row in lengths:
        room = 0
        for length in row:
            if length > room:
                chunks, room = chunks + 1, WIDTH
            room -= length
    assert turns == -(-chunks // at_once)
