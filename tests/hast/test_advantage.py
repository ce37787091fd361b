import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hast_jax.hast.advantage import adverse_answers, history_advantage
from hast_jax.objectives.losses import n_pair_loss, soft_label_loss
from tests.reference import training as reference

SCORES = jnp.log(jnp.array([0.1, 0.4, 0.2, 0.3, 0.0]))


@pytest.mark.parametrize(
    ("top_k", "renormalize", "options", "weights"),
    [
        (2, False, [3, 2], [0.3, 0.2]),
        (2, True, [3, 2], [0.6, 0.4]),
        (99, False, [3, 2, 0], [0.3, 0.2, 0.1, 0]),
    ],
)
def test_adverse_answers_are_the_likeliest_wrong_ones(top_k, renormalize, options, weights):
    chosen, p = adverse_answers(SCORES, jnp.array(1), top_k, renormalize)
    assert chosen[: len(options)].tolist() == options
    np.testing.assert_allclose(p, weights, atol=1e-6)


def test_eq_10_and_its_mean_over_later_rounds():
    gold = jnp.array([9.0, 1.0, 0.5])
    adverse = jnp.array([[9.0, 0.5, 0.5], [9.0, 0.25, 1.0]])
    weights = jnp.array([0.4, 0.2])
    later = jnp.array([False, True, True])
    # A(2) = 1 - 0.2 - 0.05 and A(3) = 0.5 - 0.2 - 0.2.
    assert history_advantage(gold, adverse, weights, later) == pytest.approx((0.75 + 0.1) / 2)
    assert history_advantage(gold, adverse, weights, jnp.zeros(3, bool)) == 0


def test_n_pair_loss_is_sohns_and_skips_padded_rounds():
    scores, targets = jnp.stack([SCORES, jnp.full(5, -jnp.inf)]), jnp.array([2, -1])
    expected = reference.n_pair_loss(np.array(SCORES), 2)
    np.testing.assert_allclose(n_pair_loss(scores, targets), [expected, 0], rtol=1e-6)
    chex.assert_tree_all_finite(jax.grad(lambda scores: n_pair_loss(scores, targets).sum())(scores))


def test_soft_labels_are_normalised_and_a_set_without_any_is_skipped():
    scores, relevances = jnp.stack([SCORES] * 2), jnp.array([[0.5, 1, 0, 0, 0], [0] * 5])
    expected = -(np.log(0.1) / 3 + 2 * np.log(0.4) / 3)
    np.testing.assert_allclose(soft_label_loss(scores, relevances), [expected, 0], rtol=1e-6)
    chex.assert_tree_all_finite(jax.grad(lambda s: soft_label_loss(s, relevances).sum())(scores))
