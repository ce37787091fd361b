import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hast_jax.models.text.lstm.plan import ROOT
from hast_jax.models.text.lstm.prefix_levels import build_levels
from hast_jax.models.text.lstm.prefix_tree import TreeSizes, build_tree
from hast_jax.models.text.lstm.sentence_table import build_table

sentence_lists = st.lists(st.lists(st.integers(1, 4), max_size=6), min_size=1, max_size=30)
widths = st.integers(1, 9)


def padded(sentences, length=6):
    return np.array([words + [0] * (length - len(words)) for words in sentences], np.int32)


def prefixes_by_row(tree):
    """Walks the plan as the device does, so a parent that is not yet computed fails."""
    done = {ROOT: ()}
    for chunks, first in ((tree.branches, 1), (tree.leaves, tree.first_leaf)):
        for index in range(chunks.used):
            nodes = zip(chunks.word[index], chunks.parent[index], strict=True)
            prefixes = [(*done[parent], tree.words[word]) for word, parent in nodes]
            done.update(enumerate(prefixes, start=first + index * len(prefixes)))
    return done


@given(sentence_lists, widths, st.integers(0, 3))
def test_paths_lead_to_each_sentences_prefixes(sentences, width, spare):
    tree = build_tree(padded(sentences), width)
    tree = tree.padded(TreeSizes(*(size + spare for size in tree.sizes())))
    prefixes = prefixes_by_row(tree)
    for words, path in zip(sentences, tree.paths, strict=True):
        expected = [tuple(words[: n + 1]) for n in range(len(words))] + [()] * (6 - len(words))
        assert [prefixes[row] for row in path] == expected


@given(sentence_lists, widths)
def test_each_distinct_prefix_is_one_node(sentences, width):
    tree = build_tree(padded(sentences), width)
    distinct = {tuple(words[: n + 1]) for words in sentences for n in range(len(words))}
    nodes = [prefix for prefix in prefixes_by_row(tree).values() if prefix and prefix[-1]]
    assert sorted(nodes) == sorted(distinct)
    assert tree.leaves.parent.max() < tree.first_leaf


def test_tokens_come_back_in_their_shape():
    tokens = padded([[5, 7], [5], [], [5, 7, 9, 9]]).reshape(2, 2, 6)
    tree = build_tree(tokens, 2).padded(TreeSizes(9, 5, 4))
    np.testing.assert_array_equal(tree.tokens(), tokens)


@pytest.mark.parametrize("build", [build_levels, build_table])
@settings(max_examples=15)
@given(sentence_lists, st.integers(0, 9))
def test_wide_plans_lead_to_each_sentences_prefixes(build, sentences, spare):
    plan = build(padded(sentences))
    plan = plan.padded(jax.tree.map(lambda size: size + spare, plan.sizes()))
    words, parents = map(np.asarray, plan.nodes())

    def prefix(row):
        return (*prefix(parents[row]), words[row]) if row != ROOT else ()

    for own, path in zip(sentences, plan.paths, strict=True):
        expected = [tuple(own[: n + 1]) for n in range(len(own))] + [()] * (6 - len(own))
        assert list(map(prefix, path)) == expected


@given(sentence_lists)
def test_each_distinct_prefix_is_one_node_of_its_level(sentences):
    distinct = [{tuple(own[:n]) for own in sentences if len(own) >= n} for n in range(1, 7)]
    assert build_levels(padded(sentences)).widths == tuple(max(len(own), 1) for own in distinct)
