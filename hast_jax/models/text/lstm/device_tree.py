"""Plans a prefix tree on the device, for sentences that only the device knows.

The sentences `tokens` [S, K, L] come in K lanes for each of S states that they continue from.
"""

import jax
import jax.numpy as jnp

from hast_jax.core.padding import PAD
from hast_jax.models.text.lstm.prefix_tree import Chunks, PrefixTree


def prefix_counts(tokens: jax.Array) -> jax.Array:
    """Returns how many distinct prefixes [S] follow each state."""
    return jnp.sum(_opens_prefix(tokens, _same_prefix(tokens)), axis=(1, 2))


def plan_tree(tokens: jax.Array, most: int, width: int, vocabulary: int) -> PrefixTree:
    """Returns a tree with room for `most` prefixes.

    Its `paths` [S, K, 1] hold only each sentence's last row. A blank sentence keeps its state's.
    """
    states, lanes, length = tokens.shape
    same = _same_prefix(tokens)
    opens = _opens_prefix(tokens, same)
    goes_on = jnp.pad(tokens[..., 1:] != PAD, [(0, 0), (0, 0), (0, 1)])
    is_branch = opens & jnp.any(same & goes_on[:, None], axis=2)
    is_leaf = opens & ~is_branch

    # Each length of prefix starts a new chunk, so that every node comes after its parent's chunk.
    given_chunks = _chunks_for(states, width)
    in_level = jnp.cumsum(is_branch.reshape(-1, length), axis=0)
    level_starts = jnp.cumulative_sum(_chunks_for(in_level[-1], width), include_initial=True)
    level_starts += given_chunks
    branch_chunks = given_chunks + most // width + length
    leaf_chunks = _chunks_for(min(states * lanes, most), width)
    rows = jnp.where(
        is_branch,
        (level_starts[:-1] * width + in_level).reshape(tokens.shape),
        branch_chunks * width + jnp.cumsum(is_leaf).reshape(tokens.shape),
    )

    given = jnp.broadcast_to(1 + jnp.arange(states)[:, None, None], (states, lanes, 1))
    shared = jnp.take_along_axis(rows, same.argmax(axis=2), axis=1)
    paths = jnp.concatenate([given, shared], axis=-1)
    lengths = jnp.sum(tokens != PAD, axis=-1, keepdims=True)

    occurs = jnp.zeros(vocabulary, bool).at[tokens].set(True).at[PAD].set(True)
    words = jnp.flatnonzero(occurs, size=min(vocabulary, 1 + most), fill_value=PAD)
    slots = (branch_chunks + leaf_chunks) * width
    word, parent = (
        jnp.zeros(slots, int).at[jnp.where(opens, rows - 1, slots)].set(own).reshape(-1, width)
        for own in (jnp.cumsum(occurs)[tokens] - 1, paths[..., :-1])
    )
    return PrefixTree(
        words=words,
        branches=Chunks(word[:branch_chunks], parent[:branch_chunks], level_starts[-1]),
        leaves=Chunks(
            word[branch_chunks:], parent[branch_chunks:], _chunks_for(is_leaf.sum(), width)
        ),
        paths=jnp.take_along_axis(paths, lengths, axis=-1),
    )


def _same_prefix(tokens: jax.Array) -> jax.Array:
    """Tells whether two lanes agree up to and including each word, as [S, K, K, L]."""
    length = tokens.shape[-1]
    differs = tokens[:, :, None] != tokens[:, None]
    agreeing = jnp.where(differs, jnp.arange(length), length).min(axis=-1, keepdims=True)
    return jnp.arange(length) < agreeing


def _opens_prefix(tokens: jax.Array, same: jax.Array) -> jax.Array:
    """Marks each word [S, K, L] that ends a prefix which no earlier lane has."""
    return (same.argmax(axis=2) == jnp.arange(tokens.shape[1])[:, None]) & (tokens != PAD)


def _chunks_for[Count: (int, jax.Array)](nodes: Count, width: int) -> Count:
    return -(-nodes // width)
