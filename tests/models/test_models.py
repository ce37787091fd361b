import functools

import jax
import numpy as np
import pytest

from hast_jax.core.keys import flatten
from hast_jax.data.batch import Regions
from hast_jax.evaluation.predictor import Predictor
from hast_jax.models.text.lstm.prefix_tree import build_tree
from hast_jax.objectives.terms import round_losses
from hast_jax.recipes.assembly import build_model
from hast_jax.recipes.loading import load_settings
from hast_jax.text.tokenizer import Tokenizer
from tests.reference.model import Literal
from tests.samples import KEYS, objective_of

VARIANTS = {
    "HACAN": ("hacan_hast", {}),
    "without FCA": ("hacan_hast", {"co_attention": False}),
    "without history": ("hacan_hast", {"co_attention": False, "fuse_history": False}),
    "without answers": ("hacan_hast", {"hears_answers": False}),
    "late fusion without answers": ("late_fusion", {"hears_answers": False}),
    "without ECA-1": ("hacan_hast", {"blocks": 1, "eca_heads": 0}),
    "without ECA-16": ("hacan_hast", {"blocks": 1, "eca_heads": 1}),
    "without RS": ("hacan_hast", {"blocks": 1}),
    "no gate": ("hacan_hast", {"history_gate": False}),
    "unshared blocks": ("hacan_hast", {"share_blocks": False}),
    "HCIAE": ("hciae_hast", {}),
    "HCIAE-M": ("hciae_hast", {"candidate_pooling": "last_state"}),
    "late fusion": ("late_fusion", {}),
    "primary stage": ("synergistic", {}),
    "generative": ("synergistic_generative", {}),
    "dense HACAN": ("hacan_hast", {"sentence_layout": "dense"}),
    "dense late fusion": ("late_fusion", {"sentence_layout": "dense"}),
    "dense generative": ("synergistic_generative", {"sentence_layout": "dense"}),
    "generative HACAN": ("hacan_hast", {"decoder": "generative"}),
}


@functools.partial(jax.jit, static_argnums=0)
def scores_of(model, params, batch):
    return model.apply({"params": params}, batch, rerank=False)[0]


def assert_literal(scores, model, params, dialogs):
    # MFB's square root magnifies rounding near zero.
    tolerance = 1e-4 if model.settings.encoder == "mfb" or model.scorer.generative else 1e-5
    for rounds, dialog in zip(scores, dialogs, strict=True):
        for row, expected in zip(rounds, Literal(model, params).scores(dialog), strict=False):
            np.testing.assert_allclose(row[: len(expected)], expected, atol=tolerance)
            assert np.all(row[len(expected) :] == -np.inf)


@pytest.fixture(scope="module")
def hacan(sample):
    return sample.model(), sample.params(sample.model())


@pytest.mark.parametrize(("config", "changes"), VARIANTS.values(), ids=VARIANTS)
def test_scores_follow_the_papers(sample, config, changes, monkeypatch):
    monkeypatch.setattr("hast_jax.models.text.lstm.reading.NODES_PER_CHUNK", 100)
    model = sample.model(config, **changes)
    params, batch = sample.params(model), sample.batch(model, range(4), size=5)
    batch = batch.padded(jax.tree.map(lambda size: size + 1, batch.sizes()))
    assert_literal(scores_of(model, params, batch)[:4], model, params, sample.dialogs[:4])


@pytest.mark.parametrize("config", ["hacan_hast", "late_fusion"])
def test_one_learned_row_stands_in_for_missing_features(sample, config):
    model = sample.model(config)
    batch = sample.batch(model, [0])
    batch = batch._replace(dialogs=batch.dialogs._replace(regions=None))
    params = sample.params(model, batch)
    dialog = sample.dialogs[0]._replace(regions=None)
    assert_literal(scores_of(model, params, batch), model, params, [dialog])


@pytest.mark.parametrize("answered", [0, 1, 2])
def test_a_round_sees_neither_its_own_answer_nor_a_later_one(sample, hacan, answered):
    batch = sample.batch(hacan[0], [0])
    history = np.array(batch.dialogs.history.tokens())
    row = history[0, answered + 1]
    last_word = np.flatnonzero(row)[-1]
    row[last_word] = 4 if row[last_word] != 4 else 5
    tampered = batch._replace(dialogs=batch.dialogs._replace(history=build_tree(history, 8)))
    change = np.abs(scores_of(*hacan, tampered) - scores_of(*hacan, batch))[0].max(axis=-1)
    assert np.all(change[: answered + 1] < 1e-6)
    assert np.all(change[answered + 1 :] > 1e-5)


def test_scores_ignore_padding_and_batch_mates(sample, hacan):
    crowd = sample.batch(hacan[0], [7, 1, 2], size=5)
    features, mask, *_ = crowd.dialogs.regions
    junk = Regions(np.where(mask[..., None], features, 99), mask)
    crowd = crowd._replace(dialogs=crowd.dialogs._replace(regions=junk))
    crowd = crowd.padded(jax.tree.map(lambda size: 2 * size + 1, crowd.sizes()))
    alone = scores_of(*hacan, sample.batch(hacan[0], [1]))[0]
    np.testing.assert_allclose(scores_of(*hacan, crowd)[1], alone, atol=1e-6)


@pytest.mark.parametrize("config", ["hacan_hast", "synergistic", "synergistic_generative"])
def test_evaluation_gives_the_literal_scores_across_blocks_of_answers(sample, config, monkeypatch):
    monkeypatch.setattr("hast_jax.evaluation.predictor.ANSWERS_PER_BLOCK", 16)
    model = sample.model(config)
    params = sample.params(model)
    [scores] = Predictor(model, sample.split, 4).scores(params, rerank=False)
    assert_literal(scores, model, params, sample.dialogs)


@pytest.mark.parametrize("config", ["hacan_hast", "late_fusion"])
def test_withholding_the_history_leaves_each_round_the_caption(sample, config):
    model, dialog = sample.model(config), sample.dialogs[0]
    params = sample.params(model)
    [scores] = Predictor(model, sample.split, 4, withhold="history").scores(params)
    alone = [dialog._replace(rounds=[turn]) for turn in dialog.rounds]
    assert_literal(scores[0, :, None], model, params, alone)


@pytest.mark.parametrize("config", ["hacan_hast", "late_fusion", "synergistic_generative"])
def test_every_weight_gets_a_sound_gradient_despite_padded_and_zero_regions(sample, config):
    model = sample.model(config, dropout=0.3)
    batch, params = sample.batch(model, [0, 1, 3], size=4), sample.params(model)
    batch.dialogs.regions.features[0, 1] = batch.dialogs.regions.features[1] = 0
    params["encoder"]["regions"]["project"]["bias"] *= 0  # as it starts, so zeros stay zeros

    def loss(params):
        objective = objective_of(rerank=model.settings.reranker)
        return round_losses(model, params, batch, KEYS, objective)["loss"].sum()

    gradients = flatten(jax.jit(jax.grad(loss))(params))
    assert [name for name, leaf in gradients.items() if not 0 < np.abs(leaf).max() < 1e4] == []


def test_the_default_model_has_the_papers_sizes(sample):
    model = build_model(load_settings("hacan_hast"), Tokenizer(tuple(map(str, range(11_000)))))
    params = jax.eval_shape(model.init, jax.random.key(0), sample.batch(model, [0]))["params"]
    shapes = {name: leaf.shape for name, leaf in flatten(params).items()}
    assert shapes["embeddings"] == (11_000, 300)
    assert shapes["encoder.history_lstm.recurrent_1"] == (512, 2048)
    assert shapes["encoder.blocks_0.eca_image.scale"] == (16,)
    assert shapes["encoder.fusion.kernel"] == (1536, 512)
    assert "candidates.lstm.recurrent_1" not in shapes
