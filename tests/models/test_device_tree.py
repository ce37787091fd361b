import functools

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hast_jax.models.text.lstm.device_tree import plan_tree, prefix_counts

STATES, LANES, LENGTH, WIDTH = 3, 4, 5, 2
sentences = st.lists(st.integers(1, 3), max_size=LENGTH)
planned = jax.jit(
    functools.partial(plan_tree, most=STATES * LANES * LENGTH, width=WIDTH, vocabulary=5)
)


@given(st.lists(sentences, min_size=STATES * LANES, max_size=STATES * LANES))
def test_each_distinct_prefix_is_one_node_after_its_parents_chunk(texts):
    tokens = np.array([own + [0] * (LENGTH - len(own)) for own in texts]).reshape(STATES, LANES, -1)
    tree = planned(tokens)
    word, parent = map(np.asarray, tree.nodes())
    prefixes = {
        (number // LANES, *own[:end])
        for number, own in enumerate(texts)
        for end in range(1, len(own) + 1)
    }
    assert np.count_nonzero(word) == len(prefixes) == jax.jit(prefix_counts)(tokens).sum()

    for number, row in enumerate(np.ravel(tree.paths)):
        spelt = []
        while row > STATES:
            is_leaf = row >= tree.first_leaf
            chunks, first = (tree.leaves, tree.first_leaf) if is_leaf else (tree.branches, 1)
            assert (row - first) // WIDTH < chunks.used
            assert (parent[row] - 1) // WIDTH < (row - 1) // WIDTH
            assert parent[row] < tree.first_leaf
            spelt.insert(0, word[row])
            row = parent[row]
        assert (row, spelt) == (1 + number // LANES, texts[number])
