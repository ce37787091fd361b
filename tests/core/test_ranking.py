import math

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hast_jax.core.ranking import all_ranks
from hast_jax.tasks.visdial.metrics import dialog_metrics, ndcg
from hast_jax.tfds_builders.dialogs import Dialog
from tests.reference import training as reference

tying_scores = st.sampled_from([-math.inf, -1.0, -0.0, 0.0, 0.5, 2.0, math.inf])
ranks_of = jax.jit(all_ranks)


@given(st.lists(tying_scores, min_size=7, max_size=7))
def test_ranks_are_places_in_a_stable_sort(scores):
    assert ranks_of(np.array(scores)).tolist() == [reference.rank(scores, n) for n in range(7)]


def test_constant_or_broken_scores_rank_by_position():
    scores = np.array([[1, 1, 1], [np.nan] * 3, [np.nan, -5, 2]])
    assert ranks_of(scores).tolist() == [[1, 2, 3], [1, 2, 3], [3, 2, 1]]


@given(
    st.permutations(range(1, 7)), st.lists(st.integers(0, 5), min_size=6, max_size=6).filter(any)
)
def test_ndcg_stops_at_the_number_of_relevant_options(ranks, relevances):
    places = sum(relevance > 0 for relevance in relevances)
    pairs = zip(ranks, relevances, strict=True)
    gained = sum(gain / math.log2(rank + 1) for rank, gain in pairs if rank <= places)
    ideal = sum(gain / math.log2(n + 2) for n, gain in enumerate(sorted(relevances, reverse=True)))
    assert ndcg(np.array(ranks), np.array(relevances)) == pytest.approx(gained / ideal)


def test_metrics_on_worked_numbers():
    options, relevances = np.zeros((3, 12), int), np.zeros((2, 12))
    relevances[0, [1, 5]] = 0.5, 1
    indices = np.zeros(3, int)
    dialog = Dialog(
        1, indices, indices, options, np.array([0, 4, 11]), np.array([0, 2]), relevances
    )
    assert dialog_metrics([dialog], [np.tile(np.arange(1, 13), (3, 1))]) == pytest.approx(
        {
            "mrr": (1 + 1 / 5 + 1 / 12) / 3,
            "r@1": 1 / 3,
            "r@5": 2 / 3,
            "r@10": 2 / 3,
            "mean_rank": 6,
            "ndcg": (0.5 / math.log2(3)) / (1 + 0.5 / math.log2(3)),
            "ndcg_rounds": 1,
            "ndcg_rounds_left_out": 1,
            "dialogs": 1,
            "rounds": 3,
        }
    )
