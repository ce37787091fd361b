"""Lays out many answers as prefix trees, so that the tokens which they share are read once."""

import math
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
    """Each of a row's W nodes is one token. Padding nodes see only themselves."""

    ids: np.ndarray
    positions: np.ndarray
    forks: np.ndarray  # how many cached tokens each sees
    ancestors: np.ndarray  # [W, W] with each node among its own


class Row:
    """Nodes that attend to one another. A row holds all their ancestors, and needs no other row."""

    def __init__(self, room: float = math.inf) -> None:
        # For each tree's number and answer, these are the nodes that predict the answer's tokens.
        self.predictors: dict[tuple[int, Ids], list[int]] = {}
        self._room = room
        self._nodes: dict[tuple[int, int, int], int] = {}  # by fork, parent and id

    def __len__(self) -> int:
        return len(self._nodes)

    def add(self, number: int, tree: Tree, answer: Ids) -> bool:
        """Returns whether the answer of that tree fits. If not, nothing is added."""
        ids, path = tree.stem + answer[:-1], [NONE]  # Nothing follows the last token.
        for token in ids:
            if (key := (tree.fork, path[-1], token)) not in self._nodes:
                if len(self) + len(ids) - len(path) >= self._room:
                    return False
                self._nodes[key] = len(self)
            path.append(self._nodes[key])
        self.predictors[number, answer] = path[len(tree.stem) :]
        return True

    def nodes(self, width: int) -> Nodes:
        ids, positions, forks = np.zeros((3, width), np.int32)
        ancestors = np.eye(width, dtype=bool)
        for (fork, parent, token), node in self._nodes.items():
            ids[node], positions[node], forks[node] = token, fork, fork
            if parent != NONE:
                positions[node] = positions[parent] + 1
                ancestors[node] |= ancestors[parent]
        return Nodes(ids, positions, forks, ancestors)


def nodes_of(rows: Sequence[Row], width: int) -> Nodes:
    """Returns the nodes of several rows, with a leading axis of rows."""
    return Nodes._make(map(np.stack, zip(*(row.nodes(width) for row in rows), strict=True)))


def row_width(trees: Sequence[Tree], step: int) -> int:
    """Returns `step`, or the multiple of it that holds the longest answer."""
    longest = max(len(tree.stem) + len(answer) - 1 for tree in trees for answer in tree.answers)
    return longest + -longest % step


def rows_of(trees: Sequence[Tree], width: int) -> Iterator[Row]:
    row = Row(width)
    for number, tree in enumerate(trees):
        # Sorting brings the answers that start alike into one row.
        for answer in sorted(set(tree.answers)):
            while not row.add(number, tree, answer):
                yield row
                row = Row(width)
    yield row
