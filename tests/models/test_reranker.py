import collections
import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hast_jax.core.ranking import all_ranks
from hast_jax.models.heads.repeats import Heard, Repeats
from hast_jax.models.heads.reranker import merged_scores, training_set
from hast_jax.objectives.terms import round_losses
from hast_jax.tasks.visdial.batching import visdial_dialogs
from tests.reference import training as reference
from tests.reference.layers import softmax
from tests.reference.model import Literal
from tests.samples import KEYS, objective_of

merge, ranks_of = jax.jit(merged_scores), jax.jit(all_ranks)


def best_first(scores):
    return sorted(range(len(scores)), key=lambda option: -scores[option])


def second_scores(literal, dialog, t, options):
    turn, encoded = dialog.rounds[t], literal.encode(dialog)[t]
    first = literal.scores(dialog)[t]
    return np.array(
        [
            literal.second_score(encoded, turn.question, turn.options[n])
            + literal.added_score(dialog, t, turn.options[n], first[n])
            for n in options
        ]
    )


@pytest.mark.parametrize(
    ("config", "design"),
    [
        ("synergistic", "paper"),
        ("hacan_synergistic", "paper"),
        ("late_fusion", "top"),
        ("hciae_hast", "residual"),
        ("hciae_hast", "repeats"),
    ],
)
def test_the_top_options_are_reordered_by_eq_7_to_10(sample, config, design):
    model = sample.model(config, reranker=True, rerank_design=design)
    params, batch = sample.params(model), sample.batch(model, [0, 1])
    apply, literal = jax.jit(model.apply), Literal(model, params)
    final = apply({"params": params}, batch)[-1]
    for scores, dialog in zip(final, sample.dialogs, strict=False):
        for t, (row, first) in enumerate(zip(scores, literal.scores(dialog), strict=False)):
            top, rest = best_first(first)[:4], best_first(first)[4:]
            second = second_scores(literal, dialog, t, top)
            np.testing.assert_allclose(row[np.array(top)], np.log(softmax(second)), atol=1e-4)
            order = np.argsort(ranks_of(row))[: len(first)].tolist()
            assert order == [top[n] for n in best_first(second)] + rest

    other_truth = batch._replace(targets=(batch.targets + 1) % 3)
    np.testing.assert_array_equal(apply({"params": params}, other_truth)[-1], final)


def test_repeats_count_earlier_answers_and_never_the_rounds_own_or_a_later_one(sample):
    def rows(*sentences):
        return np.array([[[*own, *[0] * (3 - len(own))] for own in sentences]], np.int32)

    said = rows([4]), rows([5, 6], [7], [7]), rows([8, 9], [10], [11])
    dialogs = visdial_dialogs(None, said[0][0], *said[1:], sample.model().layout(training=False))
    words = np.repeat(rows([4, 5], [8], [8, 9], [10], [11, 7])[:, None], 3, axis=1)
    by_word = np.zeros((12, 4), np.float32)
    by_word[9, 2] = 0.5
    amounts = {"any_word": np.array([1.0, 10, 100, 0]), "by_word": by_word, "whole_answer": 1000.0}
    params = jax.tree.map(jnp.asarray, amounts)
    assert Repeats(12).apply({"params": params}, Heard.of(dialogs), words).tolist() == [
        [[11, 0, 0, 0, 0], [1, 100, 1200.5, 0, 10], [1, 100, 1200.5, 1100, 10]]
    ]


def test_an_untrained_residual_keeps_the_ranks_of_stage_one(sample):
    model = sample.model("hciae_hast", reranker=True, rerank_design="repeats")
    batch = sample.batch(model, [0])
    (first, final), _ = jax.jit(model.init_with_output)(KEYS.sampling, batch)
    np.testing.assert_array_equal(ranks_of(final), ranks_of(first))


def test_our_designs_train_only_where_evaluation_would_see_the_true_answer(sample):
    model = sample.model("hciae_hast", reranker=True, rerank_design="repeats")
    params, batch = sample.params(model), sample.batch(model, [0, 4])
    literal, expected = Literal(model, params), np.zeros(batch.targets.shape)
    for row, dialog in zip(expected, (sample.dialogs[0], sample.dialogs[4]), strict=True):
        for t, (turn, first) in enumerate(zip(dialog.rounds, literal.scores(dialog), strict=True)):
            if turn.target in (top := best_first(first)[:4]):
                second = second_scores(literal, dialog, t, top)
                row[t] = -np.log(softmax(second)[top.index(turn.target)])
    losses = jax.jit(round_losses, static_argnums=(0, 4))(
        model, params, batch, KEYS, objective_of(rerank=True)
    )
    assert 0 < np.count_nonzero(expected) < sum(len(sample.dialogs[n].rounds) for n in (0, 4))
    np.testing.assert_allclose(losses["stage_two_loss"], expected, atol=2e-4)


@given(
    st.lists(st.integers(-3, 3), min_size=6, max_size=6),
    st.permutations([0.0, 4.0, -50.0]),
    st.integers(1, 6),
)
def test_merged_scores_rank_as_the_two_stages_do(first, second, options):
    first = np.where(np.arange(6) < options, first, -np.inf)
    order, second = best_first(first), np.where(np.arange(3) < options, second, -np.inf)
    expected = [order[n] for n in best_first(second)] + order[3:]
    assert np.argsort(ranks_of(merge(first, np.array(order[:3]), second))).tolist() == expected


def test_the_training_set_is_the_true_answer_and_an_even_draw_from_the_best_wrong_ones():
    scores = jnp.tile(jnp.array([5.0, 9, 1, 7, 8, 0, 6]), (6000, 1))
    sets = training_set(KEYS.sampling, scores, jnp.full(6000, 4), top=3, pool=4).tolist()
    assert {chosen[0] for chosen in sets} == {4}
    pairs = collections.Counter(tuple(sorted(chosen[1:])) for chosen in sets)
    assert sorted(pairs) == [(0, 1), (0, 3), (0, 6), (1, 3), (1, 6), (3, 6)]
    assert all(900 < count < 1100 for count in pairs.values())


def test_a_round_with_few_options_gives_them_all_and_none_twice():
    scores = jnp.tile(jnp.array([1.0, 2, 3, -np.inf, -np.inf, -np.inf]), (50, 1))
    for chosen in training_set(KEYS.sampling, scores, jnp.full(50, 1), top=4, pool=5).tolist():
        assert sorted(chosen)[:3] == [0, 1, 2]
        assert len(set(chosen)) == 4


def literal_losses(literal, dialog, relevances):
    """Both stages' losses by round, where the set is all of the 3 best wrong answers."""
    for t, (turn, encoded, first) in enumerate(
        zip(dialog.rounds, literal.encode(dialog), literal.scores(dialog), strict=True)
    ):
        chosen = [turn.target, *[n for n in best_first(first) if n != turn.target][:3]]
        second = np.array(
            [literal.second_score(encoded, turn.question, turn.options[n]) for n in chosen]
        )
        if relevances is not None:
            labels = relevances[t, : len(first)]
            pairs = (labels, first), (labels[chosen], second)
            yield [-(y / y.sum()) @ np.log(softmax(s)) for y, s in pairs]
        elif literal.settings.decoder == "generative":
            yield -first[turn.target], -np.log(softmax(second)[0])  # Eq. 14 and 11
        else:
            yield (
                reference.n_pair_loss(first, turn.target),
                -np.log(softmax(second)[0]),
            )  # Eq. 6 and 11


@pytest.mark.parametrize(
    ("config", "dense", "hast"),
    [
        ("synergistic", False, False),
        ("synergistic_generative", False, False),
        ("synergistic", True, False),
        ("synergistic", False, True),
    ],
    ids=["discriminative", "generative", "dense", "with HAST"],
)
def test_the_loss_is_the_sum_of_both_stages(sample, config, dense, hast):
    model, dialog = sample.model(config, rerank_pool=3), sample.dialogs[1]
    params, batch = sample.params(model), sample.batch(model, [1], size=2)
    relevances = (np.arange(batch.options.size).reshape(batch.options.shape) % 3 + 1) * (
        batch.options >= 0
    )
    batch = batch._replace(relevances=relevances / 3 if dense else None)
    objective = objective_of(
        True, dataclasses.replace(sample.settings.hast, top_k=2) if hast else None
    )
    losses = jax.jit(round_losses, static_argnums=(0, 4))(model, params, batch, KEYS, objective)

    literal, (first, second, advantage) = (
        Literal(model, params),
        np.zeros((3, *batch.targets.shape)),
    )
    first[0, :3], second[0, :3] = zip(
        *literal_losses(literal, dialog, relevances[0] if dense else None), strict=True
    )
    advantage[0, :3] = reference.advantages(literal, dialog, 2, False) if hast else 0
    expected = {
        "stage_one_loss": first,
        "stage_two_loss": second,
        "loss": (1 + advantage) * first + second,
    }
    chex.assert_trees_all_close({name: losses[name] for name in expected}, expected, atol=2e-4)


@pytest.mark.parametrize(
    ("trained", "options", "places"), [(0, [1, 3, 4, 0], [1, 2]), (2, [1, 3], [1, -1])]
)
def test_training_may_take_fewer_options_than_evaluation(sample, trained, options, places):
    reranker = sample.model("synergistic", rerank_design="top", rerank_train_top=trained).reranker
    scores = jnp.array([[2.0, 5, 1, 4, 3]] * 2)
    chosen, true = reranker.training_set(KEYS.sampling, scores, jnp.array([3, 4]))
    assert (chosen.tolist(), true.tolist()) == ([options] * 2, places)
    assert reranker.best_options(scores).tolist() == [[1, 3, 4, 0]] * 2
