import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hast_jax.data.batch import EncoderInputs
from hast_jax.hast.rollouts import MAX_LANES, Applied, rollout_rewards
from hast_jax.objectives.terms import round_losses
from tests.reference import training as reference
from tests.reference.model import Literal
from tests.samples import (
    IMAGE_IDS,
    KEYS,
    OPTIONS,
    ROUNDS,
    Sample,
    dialog_file,
    objective_of,
    write_json,
    write_source,
)


def build(sample, name, **changes):
    if name == "recurrent":
        model = sample.model(encoder="tests.recurrent_encoder:RecurrentEncoder")
        return model, sample.params(model)
    model = sample.model(name, **changes)
    params = sample.params(model)
    if name in ("hacan_hast", "hciae_hast"):
        # A stronger history, so that tampering moves ranks as it does in a trained model.
        params["encoder"]["fusion"]["kernel"][8:16] *= 10
    if name == "synergistic":
        params["encoder"]["fusion"]["guide_1"]["kernel"] *= 10
        params["embeddings"] *= 4
    return model, params


def advantages_of(model, params, batch, hast):
    losses = jax.jit(round_losses, static_argnums=(0, 4))
    return losses(model, params, batch, KEYS, objective_of(hast=hast))["advantage"]


@pytest.mark.parametrize(
    ("name", "changes", "top_k", "renormalize"),
    [
        ("hacan_hast", {}, 5, False),
        ("hacan_hast", {"share_blocks": False}, 99, True),
        ("hciae_hast", {}, 3, True),
        ("synergistic", {"reranker": False}, 8, True),
        ("late_fusion", {}, 3, True),
        ("recurrent", {}, 2, True),
        ("recurrent", {}, 99, False),
    ],
)
def test_advantage_follows_algorithm_1(sample, name, changes, top_k, renormalize):
    assert OPTIONS > MAX_LANES, "k = 99 must take several turns"
    model, params = build(sample, name, **changes)
    hast = dataclasses.replace(sample.settings.hast, top_k=top_k, renormalize=renormalize)
    expected = np.zeros((6, ROUNDS))
    for row, dialog in zip(expected, sample.dialogs[:5], strict=False):
        row[: len(dialog.rounds)] = reference.advantages(
            Literal(model, params), dialog, top_k, renormalize
        )
    if renormalize:  # Then only a changed rank makes an advantage.
        assert np.count_nonzero(np.abs(expected) > 1e-3) >= 5
    actual = advantages_of(model, params, sample.batch(model, range(5), size=6), hast)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["hacan_hast", "recurrent"])
def test_gradient_follows_eq_11_and_12(sample, name):
    model, params = build(sample, name)
    hast = dataclasses.replace(sample.settings.hast, top_k=3, alpha=0.25)
    batch, dialogs = sample.batch(model, [1, 2], size=3), sample.dialogs[1:3]
    means = [reference.advantages(Literal(model, params), dialog, 3, False) for dialog in dialogs]

    def loss(params):
        return round_losses(model, params, batch, KEYS, objective_of(hast=hast))["loss"].sum()

    def literal_loss(params):
        literal, pairs = Literal(model, params, jnp), zip(dialogs, means, strict=True)
        return -sum(reference.hast_objective(literal, *pair, 0.25) for pair in pairs)

    actual, expected = (
        jax.jit(jax.value_and_grad(loss))(params),
        jax.value_and_grad(literal_loss)(params),
    )
    chex.assert_trees_all_close(actual, expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["hacan_hast", "hciae_hast", "synergistic", "late_fusion", "recurrent"]
)
def test_rollouts_give_the_outputs_of_rebuilt_dialogs(sample, name):
    """Finer than ranks: the reward here is a projection of the output itself."""
    model, params = build(sample, name)
    direction = np.linspace(-1, 1, 7 if name == "synergistic" else 8, dtype=np.float32)
    lanes = [[7, 0, 0], [4, 9, 5]]

    @jax.jit
    def roll_out(params, dialogs):
        encoder = Applied(model.encoder, params["encoder"])
        cache, _ = encoder.cache(EncoderInputs(dialogs, params["embeddings"]))
        answers = jnp.broadcast_to(jnp.array(lanes)[:, None, None], (2, 1, ROUNDS - 1, 3))
        return rollout_rewards(encoder, cache, answers, lambda output, _: output @ direction)

    dialog, expected = sample.dialogs[0], np.zeros((ROUNDS - 1, 2, ROUNDS))
    for t, lane in np.ndindex(ROUNDS - 1, 2):
        rounds = list(dialog.rounds)
        rounds[t] = rounds[t]._replace(answer=[word for word in lanes[lane] if word])
        outputs = [e.context for e in Literal(model, params).encode(dialog._replace(rounds=rounds))]
        expected[t, lane, t + 1 :] = np.stack(outputs[t + 1 :]) @ direction
    np.testing.assert_allclose(
        roll_out(params, sample.batch(model, [0]).dialogs)[0], expected, atol=1e-5
    )


def test_a_model_blind_to_history_has_no_renormalised_advantage(sample):
    model, params = build(sample, "recurrent")
    params["encoder"]["listen"]["kernel"] *= 0
    hast = dataclasses.replace(sample.settings.hast, renormalize=True)
    np.testing.assert_allclose(
        advantages_of(model, params, sample.batch(model, [0, 1]), hast), 0, atol=1e-6
    )


def test_dropout_does_not_reach_the_advantage(sample):
    model, params = build(sample, "hacan_hast", dropout=0.5)
    actual = advantages_of(model, params, sample.batch(model, [0]), sample.settings.hast)
    expected = reference.advantages(Literal(model, params), sample.dialogs[0], 5, False)
    np.testing.assert_allclose(actual[0], expected, atol=1e-5)


@pytest.fixture(scope="module")
def with_copies(tmp_path_factory):
    """Half of the answers have the same words, so that many true answers have copies."""
    source = write_source(tmp_path_factory.mktemp("copies"))
    content = dialog_file(IMAGE_IDS["train"])
    content["data"]["answers"][::2] = ["yes it is"] * 20
    write_json(source / "visdial_1.0_train.json", content)
    return Sample(source)


def test_a_copy_of_the_true_answer_is_no_adverse_answer(with_copies):
    model, params = build(with_copies, "recurrent")
    hast = dataclasses.replace(with_copies.settings.hast, top_k=8)
    dialog, batch = with_copies.dialogs[0], with_copies.batch(model, [0])
    assert any(turn.options.count(turn.answer) > 1 for turn in dialog.rounds[:-1])
    expected = reference.advantages(Literal(model, params), dialog, 8, False)
    np.testing.assert_allclose(advantages_of(model, params, batch, hast)[0], expected, atol=1e-5)


def test_a_copy_of_the_true_answer_is_no_wrong_answer_for_the_reranker(with_copies):
    model = with_copies.model("synergistic", rerank_top=OPTIONS, rerank_pool=OPTIONS)
    params, dialog = with_copies.params(model), with_copies.dialogs[0]
    literal, expected = Literal(model, params), []
    for turn, encoded in zip(dialog.rounds, literal.encode(dialog), strict=True):
        answers = [turn.answer, *(option for option in turn.options if option != turn.answer)]
        scores = [literal.second_score(encoded, turn.question, answer) for answer in answers]
        expected.append(reference.n_pair_loss(np.array(scores), 0))
    losses = jax.jit(round_losses, static_argnums=(0, 4))(
        model, params, with_copies.batch(model, [0]), KEYS, objective_of(rerank=True)
    )
    np.testing.assert_allclose(losses["stage_two_loss"][0], expected, atol=2e-4)
