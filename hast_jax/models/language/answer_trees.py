"""Lays out many answers as prefix trees, so that the tokens which they share are read once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hast_jax.core.padding import NONE
from hast_jax.pretrained.chat_format import Ids


class Tree(NamedTuple):
    """Answers that follow the first `fork` tokens of a cached text, and then a `stem`."""

    fork: int
    stem: Ids  # It has at least one token, which predicts the answers' first ones.
    answers: Sequence[Ids]


class Nodes(NamedTuple):
    """Each of a chunk's W nodes is one token. Padding nodes see only themselves."""

    ids: np.ndarray
    positions: np.ndarray
    forks: np.ndarray  # how many cached tokens each sees
    parents: np.ndarray
    in_answer: np.ndarray
    ancestors: np.ndarray  # [W, W] with each node among its own


class Chunk:
    """Nodes that are read together. It holds all their ancestors, so it needs no other chunk."""

    def __init__(self, width: int) -> None:
        numbers = (np.zeros(width, np.int32) for _ in range(4))
        self.nodes = Nodes._make([*numbers, np.zeros(width, bool), np.eye(width, dtype=bool)])
        self.last_nodes: dict[tuple[int, Ids], int] = {}  # by an answer's tree and ids
        self._children: dict[tuple[int, int, int], int] = {}  # by tree, parent and id

    def add(self, number: int, tree: Tree, answer: Ids) -> bool:
        """Returns whether the answer of that tree fits. If not, nothing is added."""
        path, node, depth = tree.stem + answer, NONE, 0
        while depth < len(path) and (number, node, path[depth]) in self._children:
            node, depth = self._children[number, node, path[depth]], depth + 1
        if len(self._children) + len(path) - depth > len(self.nodes.ids):
            return False
        ids, positions, forks, parents, in_answer, ancestors = self.nodes
        for place in range(depth, len(path)):
            parent, node = node, len(self._children)
            self._children[number, parent, path[place]] = node
            ids[node], positions[node], forks[node] = path[place], tree.fork + place, tree.fork
            in_answer[node] = place >= len(tree.stem)
            if parent != NONE:
                parents[node] = parent
                ancestors[node] |= ancestors[parent]
        self.last_nodes[number, answer] = node
        return True


def chunks_of(trees: Sequence[Tree], step: int) -> Iterator[Chunk]:
    """Their width is `step`, or the multiple of it that holds the longest answer."""
    longest = max(len(tree.stem) + max(map(len, tree.answers)) for tree in trees)
    chunk = Chunk(width := longest + -longest % step)
    for number, tree in enumerate(trees):
        # Sorting brings the answers that start alike into one chunk.
        for answer in sorted(set(tree.answers)):
            while not chunk.add(number, tree, answer):
                yield chunk
                chunk = Chunk(width)
    yield chunk
