"""Two ways for an LSTM to go on from given states [S, D] with `tokens` [S, L]."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from hast_jax.core.padding import PAD
from hast_jax.models.layers.arithmetic import take_rows
from hast_jax.models.text.base import States
from hast_jax.models.text.lstm.prefix_tree import chunk_width


def extend_in_step(
    read_all: Callable[[jax.Array, States], States],
    starts: States,
    tokens: jax.Array,
    embeddings: jax.Array,
) -> States:
    """Reads all sentences to full length, and keeps the state after each one's last word."""
    lengths = (tokens != PAD).sum(-1, keepdims=True)
    is_last = jnp.arange(1, 1 + tokens.shape[1])[:, None, None] == lengths

    def last(start: jax.Array, after_each: jax.Array) -> jax.Array:
        return jnp.where(lengths > 0, jnp.sum(after_each, axis=0, where=is_last), start)

    return jax.tree.map(last, starts, read_all(take_rows(embeddings, tokens.T), starts))


def extend_in_chunks(
    read: Callable[[States, jax.Array], States],
    starts: States,
    tokens: jax.Array,
    embeddings: jax.Array,
) -> States:
    """Reads sentences in chunks of like length, each only as far as its longest."""
    order = jnp.argsort((tokens != PAD).sum(-1), descending=True)
    width = chunk_width(len(order))
    chunks = jnp.pad(order, (0, -len(order) % width), mode="edge").reshape(-1, width)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def read_word(states: States, word: tuple[jax.Array, jax.Array]) -> tuple[States, None]:
        inputs, present = word

        def stepped() -> States:
            keep = functools.partial(jnp.where, present[:, None])
            return jax.tree.map(keep, read(states, inputs), states)

        return lax.cond(present[0], stepped, lambda: states), None

    # Recomputed for the gradient too: the states at every word would take gigabytes.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def read_chunk(chunk: tuple[States, jax.Array]) -> States:
        states, words = chunk
        return lax.scan(read_word, states, (take_rows(embeddings, words.T), words.T != PAD))[0]

    in_chunks = jax.tree.map(lambda rows: take_rows(rows, chunks), starts)
    ends, place = lax.map(read_chunk, (in_chunks, tokens[chunks])), jnp.argsort(order)
    return jax.tree.map(lambda rows: take_rows(rows.reshape(-1, rows.shape[-1]), place), ends)
