"""Each example, run from a copy of its folder."""

import dataclasses
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hast_jax
from hast_jax.data.batch import EncoderInputs
from hast_jax.data.batching import make_batch
from hast_jax.evaluation.overlap import Seen
from hast_jax.evaluation.scorecard import Scorecard
from hast_jax.hast.rollouts import Applied, rollout_rewards
from hast_jax.objectives.terms import round_losses
from hast_jax.recipes.assembly import build_model, build_objective
from hast_jax.recipes.loading import load_settings
from tests.command_line import FITTING, result_of, start, training
from tests.reference.model import Literal
from tests.reference.training import n_pair_loss
from tests.samples import KEYS, TINY
from tests.training.test_training import log_of

EXAMPLES = Path(__file__).parents[1] / "examples"


def copied(name, folder):
    return shutil.copytree(EXAMPLES / name, folder / "my code")


def test_the_own_encoder_learns_with_hast_reopens_chats_and_reports(
    cli, source_dir, tmp_path, monkeypatch
):
    code, run = copied("own_encoder", tmp_path), tmp_path / "run"
    assert len((code / "gru_encoder.py").read_text().splitlines()) < 60
    cli.result(
        *training(run, source_dir, *FITTING, "model.glimpses=3", config=f"{code}/config.py:small")
    )
    assert any(line.get("advantage") for line in log_of(run))

    # Another process, in another folder, finds the code by what the run has stored.
    on_train = "--split", "train", "--checkpoint", "latest"
    assert result_of(start("evaluate", "--workdir", run, *on_train))["mrr"] > 0.9

    trained = hast_jax.load(run, checkpoint="latest").run
    assert sum(name.startswith("queries") for name in trained.params["encoder"]) == 3
    untrained = hast_jax.Experiment(run / "config.json").initial_params()["encoder"]
    without = dataclasses.replace(trained, params=trained.params | {"encoder": untrained})
    split = trained.split("train")
    assert Scorecard(trained.task, split, Seen()).fill(without.scores(split))[0]["mrr"] < 0.5

    dialog = json.loads((source_dir / "visdial_1.0_train.json").read_text())["data"]
    turn = dialog["dialogs"][0]["dialog"][0]
    monkeypatch.setattr("sys.stdin", io.StringIO(dialog["questions"][turn["question"]]))
    said = cli.output("chat", "--workdir", run, "--image_id", 30, "--checkpoint", "latest")
    assert f"%  {dialog['answers'][turn['answer']]}\n" in said

    figures = cli.result("report", "--workdir", run, *on_train, "--output", tmp_path / "r.html")
    assert figures["metrics"]["mrr"] > 0.9
    assert "gru_encoder:GruEncoder" in (tmp_path / "r.html").read_text()


def test_the_own_encoders_rollouts_give_the_outputs_of_rebuilt_dialogs(sample):
    settings = load_settings(EXAMPLES / "own_encoder" / "config.py", TINY)
    model, split = build_model(settings, sample.tokenizer), sample.split
    params, dialog = sample.params(model), split.dialog(0)
    encoder, wrong = Applied(model.encoder, params["encoder"]), dialog.options[:, 0]

    def cache_of(answers):
        changed = split.variants([0], [dialog._replace(answers=answers)])
        dialogs = make_batch(changed, [0], 1, model.dialogs_layout()).dialogs
        return encoder.cache(EncoderInputs(dialogs, params["embeddings"]))

    words = jnp.asarray(split.answer_words(wrong[:-1]))[None, None]
    outputs = rollout_rewards(encoder, cache_of(dialog.answers)[0], words, lambda output, _: output)
    for t in range(len(wrong) - 1):
        rebuilt = cache_of(np.where(np.arange(len(wrong)) == t, wrong, dialog.answers))[1]
        np.testing.assert_allclose(outputs[0, t, 0, t + 1 :], rebuilt[0, t + 1 :], atol=1e-5)


def test_the_own_loss_trains_alone_and_its_run_opens_without_its_code(cli, source_dir, tmp_path):
    code, run = copied("own_loss", tmp_path), tmp_path / "run"
    recipe = (
        "supervised.losses=margin_loss:Margin",
        "supervised.margin=3",
        "hast.epochs=0",
        "supervised.warmup_steps=3",
    )
    cli.result(*training(run, source_dir, *FITTING, *recipe, config=code / "config.py"))
    first, *_, last = log_of(run)
    assert first["loss"] > 3 > 1 > last["loss"]
    assert first["learning_rate"] == pytest.approx(last["learning_rate"] / 3, rel=1e-4)

    shutil.rmtree(code)
    del sys.modules["margin_loss"]
    assert hast_jax.evaluate(run, split="train", checkpoint="latest")["mrr"] > 0.9


def test_the_margin_is_that_of_a_literal_loop(sample):
    settings = load_settings(EXAMPLES / "own_loss" / "config.py")
    model, objective = sample.model("hciae_hast"), build_objective(settings, "supervised")
    params, dialog = sample.params(model), sample.dialogs[1]
    losses = jax.jit(round_losses, static_argnums=(0, 4))(
        model, params, sample.batch(model, [1]), KEYS, objective
    )
    rounds = list(
        zip(Literal(model, params).scores(dialog), (t.target for t in dialog.rounds), strict=True)
    )
    margins = [max(0, 2 + np.delete(scores, true).max() - scores[true]) for scores, true in rounds]
    total = [n_pair_loss(*own) + 0.5 * margin for own, margin in zip(rounds, margins, strict=True)]
    np.testing.assert_allclose(losses["margin_loss"][0], [*margins, 0], atol=1e-4)
    np.testing.assert_allclose(losses["loss"][0], [*total, 0], atol=1e-4)


def test_the_own_loop_learns(source_copy, tmp_path):
    for name in ("visdial_1.0_{}.json", "features_{}.h5"):  # Val then shows what was learnt.
        shutil.copy(source_copy / name.format("train"), source_copy / name.format("val"))
    flags = [f"--config.{key}" for key in (*FITTING, f"data.source_dir={source_copy}")]
    loop = copied("own_loop", tmp_path) / "loop.py"
    done = subprocess.run(
        [sys.executable, loop, *TINY, *flags], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    assert results["last"]["mrr"] > 0.9
    assert results["average"]["mrr"] > 0.6
