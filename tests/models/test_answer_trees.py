"""Answers as prefix trees in chunks."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hast_jax.models.language.answer_trees import Tree, chunks_of


def id_tuples(fewest):
    return st.lists(st.integers(0, 2), min_size=fewest, max_size=6).map(tuple)


TREES = st.builds(Tree, st.integers(0, 9), id_tuples(1), st.lists(id_tuples(0), min_size=1))


@given(st.lists(TREES, min_size=1, max_size=4), st.integers(1, 20))
def test_each_answer_sees_its_own_path_and_nothing_else(trees, step):
    found = []
    for chunk in chunks_of(trees, step):
        nodes = chunk.nodes
        for (number, answer), last in chunk.last_nodes.items():
            tree, path = trees[number], np.flatnonzero(nodes.ancestors[last])
            assert tuple(nodes.ids[path]) == tree.stem + answer
            assert tuple(nodes.ids[path][nodes.in_answer[path]]) == answer
            assert nodes.positions[path].tolist() == list(range(tree.fork, tree.fork + len(path)))
            assert nodes.parents[path[1:]].tolist() == path[:-1].tolist()
            assert set(nodes.forks[path]) == {tree.fork}
            found.append((number, answer))
    assert found == sorted({(n, own) for n, tree in enumerate(trees) for own in tree.answers})


def test_a_shared_start_is_laid_out_once():
    [chunk] = chunks_of([Tree(0, (9,), [(1, 2), (3,), (1, 2, 4), (1, 5), (3,)])], 6)
    assert chunk.nodes.ids.tolist() == [9, 1, 2, 4, 5, 3]
