"""The shipped loss terms and the manual's, whose gradients flow through rollouts."""

import collections
import re
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hast_jax.data.batching import make_batch
from hast_jax.objectives.tampered_terms import Consistency, Margin, Tampered
from hast_jax.objectives.terms import round_losses, training_layout
from tests.game_samples import GameSample
from tests.reference import guessers
from tests.reference.layers import softmax
from tests.reference.model import Literal
from tests.reference.training import n_pair_loss
from tests.samples import KEYS, random_params


@pytest.fixture(scope="module")
def term():
    manual, names = (Path(__file__).parents[2] / "docs" / "own_parts.md").read_text(), {}
    [code] = [
        own for own in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "rollouts" in own
    ]
    exec(code, names)
    return names["WrongHistory"](wrong_answers=1)


def total(model, batch, term):
    return jax.jit(
        lambda params: round_losses(model, params, batch, KEYS, [(1.0, term)])["loss"].sum()
    )


def after_a_wrong_answer(true, tampered, target):
    return n_pair_loss(tampered, target, jnp)


def beyond_the_margin(true, tampered, target):
    return jnp.maximum(n_pair_loss(tampered, target, jnp) - n_pair_loss(true, target) - 0.004, 0)


def divergence(true, tampered, target):
    return softmax(true) @ jnp.log(softmax(true) / softmax(tampered, jnp))


@pytest.mark.parametrize(
    ("shipped", "later_loss", "shape", "index"),
    [
        (None, after_a_wrong_answer, "wide", 1),
        (Tampered(), after_a_wrong_answer, "narrow", 1),
        # In this dialog, wrong answers help, harm within the margin, and harm beyond it.
        (Margin(margin=0.004), beyond_the_margin, "narrow", 5),
        (Consistency(), divergence, "narrow", 1),
    ],
)
def test_on_dialogs_its_value_and_gradient_are_those_of_rebuilt_dialogs(
    sample, term, shipped, later_loss, shape, index
):
    term = shipped or term
    model, dialog = sample.model("hciae_hast", step_shape=shape), sample.dialogs[index]
    params = sample.params(model)
    scores = Literal(model, params).scores(dialog)

    def literal(params):
        loss = 0
        for t, turn in enumerate(dialog.rounds[:-1]):
            wrong = np.where(
                np.arange(len(turn.options)) == turn.target, -np.inf, scores[t]
            ).argmax()
            rounds = [
                *dialog.rounds[:t],
                turn._replace(answer=turn.options[wrong]),
                *dialog.rounds[t + 1 :],
            ]
            tampered = Literal(model, params, jnp).scores(dialog._replace(rounds=rounds))
            later = [
                later_loss(scores[u], tampered[u], rounds[u].target)
                for u in range(t + 1, len(rounds))
            ]
            loss += sum(later) / len(later)
        return loss

    actual = jax.value_and_grad(total(model, sample.batch(model, [index], size=2), term))(params)
    assert actual[0] > 1e-4
    chex.assert_trees_all_close(actual, jax.value_and_grad(literal)(params), rtol=1e-3, atol=1e-5)


def test_on_games_its_value_is_that_of_rebuilt_games(term, tmp_path):
    sample = GameSample(tmp_path, with_images=False)
    model, game = sample.model("hred"), sample.games[3]
    batch = sample.batch(model, [3], 2)
    params, counts = (
        random_params(model, batch),
        collections.Counter(a for g in sample.games for a in g.answers),
    )
    losses = []
    for t, answer in enumerate(game.answers):
        wrong = max(counts.keys() - {answer}, key=counts.get)
        losses.append(
            n_pair_loss(
                guessers.tampered_scores(params, game, model.settings, t, wrong), game.target
            )
        )
    for own in (term, Tampered()):
        assert total(model, batch, own)(params) == pytest.approx(np.mean(losses), abs=1e-4)


def test_dialogs_of_one_round_have_nothing_to_roll_out(sample, term):
    model, dialog = sample.model("hciae_hast"), sample.split.dialog(0)
    first = dialog._replace(**{name: getattr(dialog, name)[:1] for name in sample.split.BY_ROUND})
    batch = make_batch(
        sample.split.variants([0], [first]), [0], 1, training_layout(model, [(1.0, term)])
    )
    for own in (term, Consistency()):
        assert total(model, batch, own)(sample.params(model)) == 0
