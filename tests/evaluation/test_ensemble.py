import numpy as np
import pytest
from scipy.stats import spearmanr

from hast_jax.evaluation.ensemble import combined, standardized


def test_standardized_scores_on_worked_numbers():
    scores = np.array([[1, 3, -np.inf], [5, 5, 5], [-np.inf] * 3], np.float32)
    assert standardized(scores).tolist() == [[-1, 1, -np.inf], [0, 0, 0], [-np.inf] * 3]


def test_members_with_unlike_spreads_have_a_like_say():
    rng = np.random.default_rng(0)
    wide, narrow = -40 + rng.normal(0, 17, (200, 100)), rng.normal(0, 0.7, (200, 100))

    def say(standardize):
        [total] = combined([[wide], [narrow]], standardize)
        return [spearmanr(total.ravel(), own.ravel()).statistic for own in (wide, narrow)]

    assert say(standardize=False) == pytest.approx([1, 0.04], abs=0.02)
    assert say(standardize=True) == pytest.approx([0.69, 0.69], abs=0.02)
