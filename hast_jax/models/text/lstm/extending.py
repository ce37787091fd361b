"""Two ways for an LSTM to go on from given states [S, D] with words that the device chose."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from hast_jax.core.padding import PAD
from hast_jax.models.layers.arithmetic import Arithmetic, take_rows
from hast_jax.models.layers.loops import map_rows
from hast_jax.models.text.base import States
from hast_jax.models.text.lstm.device_tree import plan_tree, prefix_counts
from hast_jax.models.text.lstm.prefix_tree import chunk_width
from hast_jax.models.text.lstm.tree_layers import Layer, read_tree

PREFIXES_TO_A_TREE = 4096
MOST_LANES = 32  # The planning compares all pairs of lanes, so more of them go in blocks.
_FEWEST_PREFIXES = 2  # A group has room for sentences that add only this many prefixes each.
_WIDEST_CHUNK = 64  # Each length of prefix wastes half a chunk.


def extend_in_step(
    read_all: Callable[[jax.Array, States], States],
    starts: States,
    tokens: jax.Array,
    embeddings: jax.Array,
) -> States:
    """Reads the sentences `tokens` [S, L] to full length, and keeps each one's last state."""
    lengths = (tokens != PAD).sum(-1, keepdims=True)
    is_last = jnp.arange(1, 1 + tokens.shape[1])[:, None, None] == lengths

    def last(start: jax.Array, after_each: jax.Array) -> jax.Array:
        return jnp.where(lengths > 0, jnp.sum(after_each, axis=0, where=is_last), start)

    return jax.tree.map(last, starts, read_all(take_rows(embeddings, tokens.T), starts))


def extend_in_trees(
    arithmetic: Arithmetic,
    layers: Sequence[Layer],
    starts: States,
    tokens: jax.Array,
    embeddings: jax.Array,
) -> States:
    """Reads each distinct prefix once, of the lanes `tokens` [S, K, L] that follow each state.

    The states go in groups whose prefixes fit one tree, so memory stays flat for any text.
    """
    states, lanes, length = tokens.shape
    if lanes > MOST_LANES:
        blocks = -(-lanes // MOST_LANES)
        padded = jnp.pad(tokens, [(0, 0), (0, -lanes % blocks), (0, 0)])
        repeated = jax.tree.map(lambda part: jnp.repeat(part, blocks, axis=0), starts)
        in_blocks = padded.reshape(states * blocks, -1, length)
        ends = extend_in_trees(arithmetic, layers, repeated, in_blocks, embeddings)
        return jax.tree.map(lambda part: part.reshape(states, -1, part.shape[-1])[:, :lanes], ends)

    most_of_one = lanes * length
    quota = min(PREFIXES_TO_A_TREE, states * most_of_one)
    group = min(states, -(-quota // (lanes * _FEWEST_PREFIXES)))

    # A group takes the states that start within its quota, so its last one may exceed that.
    least = -(-quota // group)  # Counting this much for each state limits a group's members.
    counts = prefix_counts(tokens).clip(least)
    group_of = (jnp.cumsum(counts) - counts) // quota
    groups = jnp.arange(1 + states * max(most_of_one, least) // quota)
    firsts = jnp.searchsorted(group_of, groups, method="compare_all")
    members = firsts[:, None] + jnp.arange(group)
    in_group = group_of.at[members].get(mode="fill", fill_value=-1) == groups[:, None]

    def read(weights: tuple[Sequence[Layer], jax.Array], own: tuple[States, jax.Array]) -> States:
        (layers, embeddings), (starts, tokens) = weights, own
        width = min(chunk_width(group * lanes), _WIDEST_CHUNK)
        tree = plan_tree(tokens, quota + most_of_one, width, len(embeddings))
        nodes = read_tree(arithmetic, layers, tree, embeddings, starts)
        return jax.tree.map(lambda rows: take_rows(rows, tree.paths[..., 0]), nodes)

    chunks = jnp.where(in_group, members, states)
    return map_rows(read, (layers, embeddings), (starts, tokens), chunks, 1 + group_of[-1])
