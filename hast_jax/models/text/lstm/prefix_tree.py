"""Plans that let an LSTM visit each distinct prefix of some sentences once.

A forward LSTM's state depends only on the words so far, so sentences that start alike
share their first states. Each distinct prefix is a node. Nodes are packed into chunks of
equal width, every node after its parent's chunk, so one compiled loop body serves a tree
of any depth. States are stored in rows: the empty prefix, the branches, then the leaves.

Sentences may instead continue from given states. Those fill the first chunks of branches.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hast_jax.core.padding import PAD, Array, distinct_sentences, pad_rows
from hast_jax.models.text.lstm.plan import ROOT, Plan


class Chunks(NamedTuple):
    """Nodes in the order of their computation."""

    word: Array  # [chunks, width] position in `PrefixTree.words`
    parent: Array  # [chunks, width] row of the prefix that the node extends
    used: Array  # [] chunks that hold nodes; the device skips the others

    def padded(self, chunks: int) -> Chunks:
        return Chunks(pad_rows(self.word, chunks), pad_rows(self.parent, chunks), self.used)


class TreeSizes(NamedTuple):
    words: int
    branch_chunks: int
    leaf_chunks: int


class PrefixTree(Plan):
    words: Array  # [distinct words] vocabulary ids, PAD first
    branches: Chunks  # nodes with children
    leaves: Chunks  # nodes without, which need no recurrent product

    @property
    def first_leaf(self) -> int:
        return 1 + self.branches.word.size

    def parent_rows(self) -> int:
        return self.first_leaf

    def nodes(self) -> tuple[jax.Array, jax.Array]:
        root = jnp.zeros(1, jnp.int32)
        word, parent = (
            jnp.concatenate([root, of_branches.ravel(), of_leaves.ravel()])
            for of_branches, of_leaves in zip(self.branches[:2], self.leaves[:2], strict=True)
        )
        return jnp.asarray(self.words)[word], parent

    def sizes(self) -> TreeSizes:
        return TreeSizes(len(self.words), len(self.branches.word), len(self.leaves.word))

    def padded(self, sizes: TreeSizes) -> PrefixTree:
        branches = self.branches.padded(sizes.branch_chunks)
        gap = np.int32(branches.word.size - self.branches.word.size)
        return PrefixTree(
            words=pad_rows(self.words, sizes.words),
            branches=branches,
            leaves=self.leaves.padded(sizes.leaf_chunks),
            paths=self.paths + gap * (self.paths >= self.first_leaf),
        )


def chunk_width(sentences: int) -> int:
    """Nodes to a chunk, for a tree of at most that many sentences."""
    # Narrow chunks stay in cache and waste little on a tree's thin levels.
    return int(np.clip(sentences // 5, 8, 256))


def build_tree(tokens: np.ndarray, width: int, starts: np.ndarray | None = None) -> PrefixTree:
    """Plans the sentences `tokens` [..., L], which end in PAD, in chunks of `width`.

    `starts` [...] numbers the given state that each sentence continues from, if any.
    """
    flat, given = tokens.reshape(-1, tokens.shape[-1]), 0
    if starts is not None:
        # A state's row, as a word before the first, keeps its sentences apart from the others.
        given, first = starts.max() + 1, (1 + starts.reshape(-1, 1)) * (flat[:, :1] != PAD)
        flat = np.concatenate([first.astype(flat.dtype), flat], axis=1)
    sentences, sentence_of = distinct_sentences(flat)
    node_paths, token, parent, height = _number_prefixes(sentences)
    row = np.zeros(len(parent), np.int32)
    if given:
        states, node_paths = node_paths[:, 0], node_paths[:, 1:]
        row[states], token[states], height[states] = sentences[:, 0], PAD, -1
    branch_rows = _assign_rows(row, parent, height, width, _round_up(given, width))
    words, word = np.unique(token, return_inverse=True)

    # At least one chunk of each kind, so that the loops have a shape to compile for.
    slots = max(_round_up(int(row.max()), width), branch_rows + width)
    table = np.zeros((2, 1 + slots), np.int32)
    table[:, row] = word, row[parent]

    def chunks(columns: np.ndarray) -> Chunks:
        word, parent = columns.reshape(2, -1, width)
        return Chunks(word, parent, np.asarray(len(word), np.int32))

    return PrefixTree(
        words=words.astype(np.int32),
        branches=chunks(table[:, 1 : 1 + branch_rows]),
        leaves=chunks(table[:, 1 + branch_rows :]),
        paths=row[node_paths][sentence_of].reshape(tokens.shape),
    )


def opens_prefix(columns: np.ndarray) -> np.ndarray:
    """Marks each word of the sorted sentences [L, S] that ends a prefix not seen before."""
    differs = np.ones(columns.shape, bool)
    differs[:, 1:] = columns[:, 1:] != columns[:, :-1]
    return np.logical_or.accumulate(differs) & (columns != PAD)


def _number_prefixes(sentences: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns each sentence's nodes [S, L], and each node's token, parent and height."""
    columns = np.ascontiguousarray(sentences.T)
    present, opens_node = columns != PAD, opens_prefix(columns)
    node = np.cumsum(opens_node, dtype=np.int32).reshape(columns.shape) * present
    node_above = np.concatenate([np.full_like(node[:1], ROOT), node[:-1]])

    words_left = present.sum(0) - 1 - np.arange(len(columns))[:, None]
    height = np.zeros(node.max() + 1, np.int64)
    np.maximum.at(height, node[present], words_left[present])
    token = np.append(np.int32(PAD), columns[opens_node])
    parent = np.append(np.int32(ROOT), node_above[opens_node])
    return node.T, token, parent, height


def _assign_rows(
    row: np.ndarray, parent: np.ndarray, height: np.ndarray, width: int, filled: int
) -> int:
    """Fills in each node's `row`, tallest subtrees first. Returns the rows that branches take."""
    for level in range(height.max(), 0, -1):
        nodes = 1 + np.flatnonzero(height[1:] == level)
        nodes = nodes[np.argsort(row[parent[nodes]], kind="stable")]
        slots = np.arange(len(nodes))
        if np.any((row[parent[nodes]] - 1) // width >= (filled + slots) // width):
            filled = _round_up(filled, width)
        row[nodes] = 1 + filled + slots
        filled += len(nodes)
    branch_rows = _round_up(max(filled, 1), width)
    leaves = 1 + np.flatnonzero(height[1:] == 0)
    row[leaves] = 1 + branch_rows + np.arange(len(leaves))
    return branch_rows


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
