import functools

import chex
import jax
import numpy as np
import pytest

from hast_jax.commands.config_flags import load_settings
from hast_jax.data.batch import Regions
from hast_jax.data.prefix_tree import build_tree
from hast_jax.evaluation.predictor import Predictor
from hast_jax.models.ranker import build_ranker
from hast_jax.settings import flatten
from hast_jax.training.objectives import round_losses
from tests import reference

VARIANTS = {
    "HACAN": {},
    "without FCA": {"co_attention": False},
    "without ECA-1": {"blocks": 1, "eca_heads": 0},
    "without ECA-16": {"blocks": 1, "eca_heads": 1},
    "without RS": {"blocks": 1},
    "no gate": {"history_gate": False},
    "unshared blocks": {"share_blocks": False},
}


@functools.partial(jax.jit, static_argnums=0)
def scores_of(model, params, batch):
    return model.apply({"params": params}, batch)[0]


def literal_scores(model, params, dialog):
    encode = functools.partial(reference.hacan, settings=model.encoder.settings)
    return reference.scores(encode, params, dialog)


def assert_literal(scores, model, params, dialogs):
    for rounds, dialog in zip(scores, dialogs, strict=True):
        for row, expected in zip(rounds, literal_scores(model, params, dialog), strict=False):
            np.testing.assert_allclose(row[: len(expected)], expected, atol=1e-5)
            assert np.all(row[len(expected) :] == -np.inf)


@pytest.fixture(scope="module")
def hacan(sample):
    return sample.model(), sample.params(sample.model())


@pytest.mark.parametrize("changes", VARIANTS.values(), ids=VARIANTS)
def test_scores_follow_the_paper(sample, changes):
    model = sample.model(**changes)
    params = sample.params(model)
    scores = scores_of(model, params, sample.batch(range(4)))
    assert_literal(scores, model, params, sample.dialogs[:4])


def test_one_learned_row_stands_in_for_missing_features(sample):
    batch, model = sample.batch([0]), sample.model()
    batch = batch._replace(dialogs=batch.dialogs._replace(regions=None))
    params = sample.params(model, batch)
    dialog = sample.dialogs[0]._replace(regions=None)
    assert_literal(scores_of(model, params, batch), model, params, [dialog])


@pytest.mark.parametrize("answered", [0, 1, 2])
def test_a_round_sees_neither_its_own_answer_nor_a_later_one(sample, hacan, answered):
    batch = sample.batch([0])
    history = np.array(batch.dialogs.history.tokens())
    row = history[0, answered + 1]
    last_word = np.flatnonzero(row)[-1]
    row[last_word] = 4 if row[last_word] != 4 else 5
    tampered = batch._replace(dialogs=batch.dialogs._replace(history=build_tree(history, 8)))
    change = np.abs(scores_of(*hacan, tampered) - scores_of(*hacan, batch))[0].max(axis=-1)
    assert np.all(change[: answered + 1] < 1e-6)
    assert np.all(change[answered + 1 :] > 1e-5)


def test_scores_ignore_padding_and_batch_mates(sample, hacan):
    crowd = sample.batch([7, 1, 2], size=5)
    features, mask = crowd.dialogs.regions
    junk = Regions(np.where(mask[..., None], features, 99), mask)
    crowd = crowd._replace(dialogs=crowd.dialogs._replace(regions=junk))
    crowd = crowd.padded(jax.tree.map(lambda size: 2 * size + 1, crowd.sizes()))
    alone = scores_of(*hacan, sample.batch([1]))[0]
    np.testing.assert_allclose(scores_of(*hacan, crowd)[1], alone, atol=1e-6)


def test_evaluation_gives_the_literal_scores_across_blocks_of_answers(sample, hacan, monkeypatch):
    monkeypatch.setattr("hast_jax.evaluation.predictor.ANSWERS_PER_BLOCK", 16)
    model, params = hacan
    scores = [scores for scores, _ in Predictor(model, sample.split, 4).predict(params)]
    assert_literal(scores, model, params, sample.dialogs)


def test_withholding_the_history_leaves_each_round_the_caption(sample, hacan):
    model, params = hacan
    scores, _ = next(Predictor(model, sample.split, 4, withhold="history").predict(params))
    dialog = sample.dialogs[0]
    alone = [dialog._replace(rounds=[turn]) for turn in dialog.rounds]
    assert_literal(scores[:, None], model, params, alone)


def test_every_weight_gets_a_finite_gradient_despite_padding(sample):
    model, batch = sample.model(dropout=0.3), sample.batch([0, 1, 3], size=4)

    def loss(params):
        return round_losses(model, params, batch, jax.random.key(0), None)["loss"].sum()

    gradients = jax.jit(jax.grad(loss))(sample.params(model))
    chex.assert_tree_all_finite(gradients)
    assert [name for name, leaf in flatten(gradients).items() if not leaf.any()] == []


def test_the_default_model_has_the_papers_sizes(sample):
    model = build_ranker(load_settings("hacan_hast").model, 11_000)
    params = jax.eval_shape(model.init, jax.random.key(0), sample.batch([0]))["params"]
    shapes = {name: leaf.shape for name, leaf in flatten(params).items()}
    assert shapes["embeddings"] == (11_000, 300)
    assert shapes["encoder.history_lstm.recurrent_1"] == (512, 2048)
    assert shapes["encoder.blocks_0.eca_image.scale"] == (16,)
    assert shapes["encoder.fusion.kernel"] == (1536, 512)
    assert "candidates.lstm.recurrent_1" not in shapes
