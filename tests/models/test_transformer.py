"""The packed dialog against a sequence for each round and option."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hast_jax
from hast_jax.data.batching import make_batch
from hast_jax.data.trunk_lengths import rounds_past_positions
from hast_jax.objectives.forward import Later
from hast_jax.objectives.terms import Hast, round_losses
from tests import samples
from tests.game_samples import write_games
from tests.reference import Round, training
from tests.reference.transformer import LiteralTransformer, Scene
from tests.samples import KEYS, objective_of
from tests.tiny_bert import FLAGS, BertSample, add_details, pieces, varied_params, write_bert

CLOSE = {"rtol": 2e-3, "atol": 2e-3}  # A frozen vector may round to the next half-precision number.
DIALOGS = [0, 1, 3, 6]  # They have 4, 3, 1 and 2 rounds.
SHORT_POSITIONS, ANSWER_CAP = 30, 4


@pytest.fixture(scope="module")
def detailed(tmp_path_factory):
    return add_details(samples.write_source(tmp_path_factory.mktemp("detailed")))


@pytest.fixture(scope="module", params=["bert", "roberta"])
def family(request, detailed, tmp_path_factory):
    return BertSample(detailed, write_bert(tmp_path_factory.mktemp("model"), request.param))


@pytest.fixture(scope="module")
def bert(detailed, tmp_path_factory):
    return BertSample(detailed, write_bert(tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="module")
def short(detailed, tmp_path_factory):
    folder = write_bert(tmp_path_factory.mktemp("model"), positions=SHORT_POSITIONS)
    return BertSample(detailed, folder)


def scores_of(model, params, batch):
    return jax.device_get(jax.jit(model.apply)({"params": params}, batch))


def log_softmax(scores, xp=np):
    lowered = scores - scores.max()
    return lowered - xp.log(xp.exp(lowered).sum())


def oldest_round(dialog, t):
    """The rule in words: a round that does not fit keeps the newest rounds of half the room."""
    room = SHORT_POSITIONS - ANSWER_CAP - 3 - len(dialog.names) - len(dialog.caption)

    def tokens(first, last):
        earlier = sum(len(own.question) + len(own.answer) for own in dialog.rounds[first:last])
        return earlier + len(dialog.rounds[last].question)

    first = opened = 0
    for u in range(1, t + 1):
        if tokens(first, u) > room:
            fitting = [own for own in range(opened, u) if tokens(own, u) <= room // 2]
            first, opened = min([*fitting, u]), u
    return first


def check_scores(sample, indices, top, step_shape="narrow", **options):
    model = sample.model(rerank_top=top, step_shape=step_shape)
    params = sample.params(model)
    literal = LiteralTransformer(sample.folder, params, **options)
    first, second = scores_of(model, params, sample.batch(model, indices, len(indices) + 1))
    for row, dialog in enumerate(sample.dialogs[index] for index in indices):
        for t, expected in enumerate(literal.scores(dialog)):
            np.testing.assert_allclose(first[row, t, : len(expected)], expected, **CLOSE)
            best = np.argsort(-expected)[:top]
            added = [literal.correction(dialog, t, dialog.rounds[t].options[own]) for own in best]
            np.testing.assert_allclose(
                second[row, t, best], log_softmax(expected[best] + added), **CLOSE
            )
            assert np.delete(second[row, t], best).max(initial=-np.inf) < second[row, t, best].min()


def test_both_stages_equal_a_sequence_for_each_round_and_option(family):
    check_scores(family, DIALOGS, top=4)


def test_all_options_as_branches_in_wide_steps(bert):
    check_scores(bert, DIALOGS, top=100, step_shape="wide")


def test_a_dialog_past_the_positions_loses_its_oldest_rounds_and_is_counted(short, bert):
    check_scores(short, range(len(short.dialogs)), top=4, history=oldest_round)
    cut = [oldest_round(own, t) > 0 for own in short.dialogs for t in range(len(own.rounds))]
    assert rounds_past_positions(short.split) == sum(cut) > 3
    assert rounds_past_positions(bert.split) == 0


def test_the_gradients_of_both_stages_equal_the_literal_ones(bert):
    model, indices = bert.model(), [1, 6]
    params, batch = bert.params(model), bert.batch(model, indices, 3)
    still = LiteralTransformer(bert.folder, params)

    def literal_loss(params):
        literal, total, reranked = LiteralTransformer(bert.folder, params, jnp), 0, 0
        for dialog in (bert.dialogs[index] for index in indices):
            stages = zip(dialog.rounds, literal.scores(dialog), still.scores(dialog), strict=True)
            for t, (turn, scores, fixed) in enumerate(stages):
                total += training.n_pair_loss(scores, turn.target, jnp)
                if turn.target in (best := np.argsort(-fixed)[:4].tolist()):
                    added = jnp.stack(
                        [literal.correction(dialog, t, turn.options[i]) for i in best]
                    )
                    total -= log_softmax(fixed[best] + added, jnp)[best.index(turn.target)]
                    reranked += 1
        assert 0 < reranked < 5
        return total

    def loss(params):
        return round_losses(model, params, batch, KEYS, objective_of(rerank=True))["loss"].sum()

    ours, theirs = jax.jit(jax.grad(loss))(params), jax.grad(literal_loss)(params)
    for (path, own), expected in zip(
        jax.tree.leaves_with_path(ours), jax.tree.leaves(theirs), strict=True
    ):
        assert np.abs(expected).max() > 0 or path[-2].key == "narrow", path
        limit = 2e-3 * np.abs(expected).max() + 1e-5
        np.testing.assert_allclose(own, expected, atol=limit, err_msg=str(path))


@pytest.mark.parametrize("which", ["bert", "short"])
def test_no_round_sees_its_own_or_a_later_answer(request, which):
    sample = request.getfixturevalue(which)
    model, dialog = sample.model(), sample.split.dialog(0)
    params, changed = sample.params(model), []
    for t in range(4):
        answers = dialog.answers.copy()
        answers[t:] = (answers[t:] + 1) % 40
        changed.append(dialog._replace(answers=answers))
    variants = sample.split.variants([0] * 5, [dialog, *changed])
    for scores in scores_of(model, params, sample.batch(model, range(5), split=variants)):
        for t in range(4):
            np.testing.assert_allclose(scores[1 + t, : t + 1], scores[0, : t + 1], atol=1e-5)
        assert np.abs(scores[1, 1:] - scores[0, 1:]).max() > 1e-3


def test_no_option_sees_another_and_copies_tie_exactly(bert):
    model = bert.model()
    params, batch = bert.params(model), bert.batch(model, [0])

    @jax.jit
    def corrections(words):
        bound = model.bind({"params": params})
        return bound.rerank(batch.dialogs, bound.encode(batch.dialogs), words, jnp.zeros(()))

    some = corrections(batch.option_words[:, :, [0, 1, 2, 3]])
    others = corrections(batch.option_words[:, :, [7, 2, 9, 2]])
    np.testing.assert_allclose(others[..., 1], some[..., 2], atol=1e-5)
    np.testing.assert_array_equal(others[..., 1], others[..., 3])
    assert np.abs(some[..., 0] - some[..., 2]).min() > 1e-4


def test_the_advantage_equals_a_loop_over_tampered_dialogs(bert):
    model = bert.model(reranker=False)
    params, batch = bert.params(model), bert.batch(model, DIALOGS, 5)
    objective = objective_of(hast=Hast(top_k=3, renormalize=True))
    ours = jax.jit(lambda own: round_losses(model, own, batch, KEYS, objective))(params)[
        "advantage"
    ]
    literal = LiteralTransformer(bert.folder, params)
    for row, index in enumerate(DIALOGS):
        expected = training.advantages(literal, bert.dialogs[index], 3, True)
        np.testing.assert_allclose(ours[row, : len(expected)], expected, atol=1e-3)
    assert np.abs(ours).max() > 0.005


@pytest.mark.parametrize(("which", "history"), [("bert", lambda *_: 0), ("short", oldest_round)])
def test_rollouts_give_the_outputs_of_dialogs_read_anew(request, which, history):
    """A rollout keeps the windows of the true dialog."""
    sample, indices = request.getfixturevalue(which), [0, 4, 8, 1]
    model = sample.model(reranker=False)
    params, batch = sample.params(model), sample.batch(model, indices)

    @jax.jit
    def rolled(params):
        forward = model.forward(model, params, batch, KEYS)
        return forward.scores, forward.rollouts(Later.output.__get__, 2)

    scores, rollouts = jax.device_get(rolled(params))
    for row, dialog in enumerate(sample.dialogs[index] for index in indices):
        literal = LiteralTransformer(
            sample.folder, params, history=lambda _, u, true=dialog: history(true, u)
        )
        for t, turn in enumerate(dialog.rounds[:-1]):
            wrong = [own for own in np.argsort(-scores[row, t]) if own != turn.target][:2]
            for lane, option in enumerate(wrong):
                rounds = list(dialog.rounds)
                rounds[t] = turn._replace(answer=turn.options[option])
                for u in range(t + 1, len(rounds)):
                    expected = literal.context(dialog._replace(rounds=rounds), u)
                    np.testing.assert_allclose(
                        rollouts.tampered[row, t, lane, u], expected, atol=1e-5
                    )
                    true = literal.context(dialog, u)
                    np.testing.assert_allclose(rollouts.true[row, t, u], true, atol=1e-5)


def test_attention_is_on_what_each_round_may_see(bert):
    model = bert.model()
    batch = bert.batch(model, [1])
    maps = model.apply({"params": bert.params(model)}, batch, method="attention")
    dialog = bert.dialogs[1]
    for t, turn in enumerate(dialog.rounds):
        for weights, count in zip(
            maps, (len(dialog.regions), t + 1, len(turn.question)), strict=True
        ):
            assert (weights[0, t, :count] > 0).all() and not weights[0, t, count:].any()
            assert weights[0, t].sum() == pytest.approx(1)


def test_a_games_rollouts_give_the_last_outputs_of_games_read_anew(tmp_path):
    folder = write_bert(tmp_path / "model", positions=256)
    flags = f"data.source_dir={write_games(tmp_path / 'games')}", f"model.pretrained={folder}"
    overrides = [*FLAGS, *(f"--config.{own}" for own in flags)]
    experiment = hast_jax.Experiment("guesswhat_transformer:small", "hast", overrides)
    model, split = experiment.model, experiment.phase.split
    batch = make_batch(split, range(len(split)), len(split), experiment.phase.layout(model))
    params = varied_params(model, batch)

    @jax.jit
    def rolled(params):
        return model.forward(model, params, batch, KEYS).rollouts(Later.output.__get__, 2, True)

    rollouts, literal = jax.device_get(rolled(params)), LiteralTransformer(folder, params)
    words = [pieces(own) for own in ("yes", "no", "n / a")]
    for row, game in enumerate(map(split.dialog, range(len(split)))):
        questions = [pieces(split.question_texts[own], 5) for own in game.questions]

        def last_output(answers, questions=questions):
            rounds = [Round(q, words[a], [], 0) for q, a in zip(questions, answers, strict=True)]
            scene = Scene(None, None, [], [], rounds)
            return literal.context(scene, len(rounds) - 1, rounds[-1].answer)

        pairs = len(questions)
        for t, true in enumerate(game.answers):
            np.testing.assert_allclose(
                rollouts.true[row, t, pairs], last_output(game.answers), atol=1e-4
            )
            wrong = [own for own in np.argsort(-split.answer_shares, stable=True) if own != true]
            for lane, answer in enumerate(wrong):
                expected = last_output(np.where(np.arange(pairs) == t, answer, game.answers))
                np.testing.assert_allclose(
                    rollouts.tampered[row, t, lane, pairs], expected, atol=1e-4
                )
