"""The examples of docs/api.md and docs/encoders.md, as they stand there."""

import re
import textwrap
from pathlib import Path

import jax
import numpy as np
import pytest

from hast_jax.recipes import settings
from tests.command_line import training
from tests.reference import Dialog, Round
from tests.reference import training as reference


def last_example(page):
    manual, names = (Path(__file__).parents[1] / "docs" / page).read_text(), {}
    exec(textwrap.dedent(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[-1]), names)
    return names


def test_the_manuals_added_encoder_trains_and_is_refused_hast(
    cli, source_dir, tmp_path, monkeypatch
):
    monkeypatch.setitem(building.ENCODERS, "last_round", last_example("encoders.md")["LastRound"])
    monkeypatch.setitem(settings.ENCODERS, "visdial", ("last_round",))
    command = training(tmp_path / "run", source_dir, "model.encoder=last_round")
    assert "lacks the methods that HAST calls" in cli.error(*command)

    whole = cli.result(*command, "--config.hast.epochs=0")
    blind = cli.result("evaluate", "--workdir", tmp_path / "run", "--withhold", "image")
    assert whole["phase"] == "supervised"
    assert whole["mrr"] != blind["mrr"]


def test_the_manuals_encoder_gets_the_loss_of_algorithm_1():
    names = last_example("api.md")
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
