"""The example of HAST in docs/hast.md, as it stands there."""

import re
import textwrap
from pathlib import Path

import jax
import numpy as np
import pytest

from tests.reference import Dialog, Round
from tests.reference import training as reference


def last_example(page):
    manual, names = (Path(__file__).parents[2] / "docs" / page).read_text(), {}
    exec(textwrap.dedent(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[-1]), names)
    return names


def test_the_manuals_encoder_gets_the_loss_of_algorithm_1():
    names = last_example("hast.md")
    encoder, rng = names["Encoder"](), np.random.default_rng(0)
    questions, options = rng.integers(1, 999, (4, 2)), rng.integers(1, 999, (4, 9, 2))
    targets = rng.integers(9, size=4)
    inputs = questions[None], options[None, range(4), targets]
    variables = encoder.init(jax.random.key(0), inputs, method="cache")
    model, forward = (
        encoder.bind(variables),
        jax.jit(lambda x: encoder.apply(variables, x, method="cache")),
    )

    class Rebuilt:
        def scores(self, dialog):
            said = questions[None], np.array([[turn.answer for turn in dialog.rounds]])
            return np.einsum("td,tnd->tn", forward(said)[1][0], model.bag(options))

    dialog = Dialog(
        None, [], list(map(Round, questions, inputs[1][0], options, targets, strict=True))
    )
    means = np.array(reference.advantages(Rebuilt(), dialog, 5, renormalize=False))
    losses = list(map(reference.n_pair_loss, Rebuilt().scores(dialog), targets, strict=True))
    batch = inputs, options[None], targets[None]
    loss, gradients = jax.jit(jax.value_and_grad(names["hast_loss"]))(variables["params"], *batch)
    assert loss == pytest.approx(np.mean((1 + means) * losses), abs=1e-5)
    assert all(np.abs(leaf).max() > 0 for leaf in jax.tree.leaves(gradients))
