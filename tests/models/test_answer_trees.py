"""Answers as prefix trees in rows, and the pruning of those that cannot matter."""

import zlib

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hast_jax.models.language.answer_trees import Tree, row_width, rows_of
from hast_jax.models.language.pruning import Choice, pruned_scores

IDS = st.lists(st.integers(0, 2), min_size=1, max_size=9).map(tuple)
TREES = st.builds(Tree, st.integers(0, 3), IDS, st.lists(IDS, min_size=1))


@given(st.lists(TREES, min_size=1, max_size=4), st.integers(1, 20))
def test_each_answer_sees_its_own_path_and_nothing_else(trees, step):
    found, width = [], row_width(trees, step)
    for row in rows_of(trees, width):
        nodes = row.nodes(width)
        for (number, answer), predictors in row.predictors.items():
            tree, path = trees[number], np.flatnonzero(nodes.ancestors[predictors[-1]])
            assert tuple(nodes.ids[path]) == tree.stem + answer[:-1]
            assert path[len(tree.stem) - 1 :].tolist() == predictors
            assert nodes.positions[path].tolist() == list(range(tree.fork, tree.fork + len(path)))
            assert set(nodes.forks[path]) == {tree.fork}
            found.append((number, answer))
    assert found == sorted({(n, own) for n, tree in enumerate(trees) for own in tree.answers})


def test_a_shared_start_is_laid_out_once_and_a_last_token_not_at_all():
    [row] = rows_of([Tree(0, (9,), [(1, 2, 7), (3, 7), (1, 2, 4, 7), (1, 5, 7), (3, 7)])], 6)
    assert row.nodes(6).ids.tolist() == [9, 1, 2, 4, 5, 3]


class MadeUpText:
    """Gives each token a whole-number cost that depends on all before it, so that scores tie."""

    def __init__(self):
        self.read = set()

    def likelihoods(self, rounds):
        self.read |= {answer for _, answers in rounds for answer in answers}
        return [
            np.array([self.score(prompt, own) for own in answers]) for prompt, answers in rounds
        ]

    @staticmethod
    def score(prompt, answer):
        return -sum(zlib.crc32(bytes(prompt + answer[: n + 1])) % 4 for n in range(len(answer)))


@given(
    st.lists(st.tuples(IDS, st.lists(IDS, min_size=1)), max_size=3), st.integers(0, 4), st.data()
)
def test_pruning_keeps_the_true_rank_and_the_best_options(rounds, top, data):
    choices = [Choice(*own, data.draw(st.integers(-1, len(own[1]) - 1))) for own in rounds]
    for choice, scores in zip(choices, pruned_scores(MadeUpText(), choices, top), strict=True):
        exact = np.array([MadeUpText.score(choice.prompt, own) for own in choice.options])
        order = np.argsort(-exact, kind="stable").tolist()
        right = order[: max(top, order.index(choice.true) + 1)] if choice.true >= 0 else order
        assert np.argsort(-scores, kind="stable").tolist()[: len(right)] == right
        assert scores[right].tolist() == exact[right].tolist()


def test_pruning_never_reads_the_rest_of_an_option_that_starts_badly():
    text = MadeUpText()
    good, bad = sorted(range(9), key=lambda token: -text.score((0,), (token,)))[::8]
    pruned_scores(text, [Choice((0,), [(bad, 1, 1), (good,)], true=1)])
    assert text.read == {(good,), (bad,)}
