"""Phases that train on the model's own answers."""

import json
import signal

import pytest

import hast_jax
from hast_jax.errors import UserError
from hast_jax.runs.run_folder import RunFolder
from hast_jax.runs.trained_run import TrainedRun
from hast_jax.training.loop import Trainer
from tests.command_line import training
from tests.evaluation.test_own_history import written
from tests.tiny_bert import write_bert
from tests.training import test_transformer_runs
from tests.training.test_training import assert_same_run, interrupt_after, log_of

OWN = "hast.losses=stage_one", "hast.own_history=0.6"


def test_a_share_of_the_dialogs_hears_what_evaluate_would_answer(
    cli, source_dir, tmp_path, monkeypatch
):
    heard = {}

    def note_phase(trainer, phase, *arguments, run_steps=Trainer._run_steps):
        heard[phase.name] = [phase.split.dialog(index) for index in range(len(phase.split))]
        return run_steps(trainer, phase, *arguments)

    monkeypatch.setattr(Trainer, "_run_steps", note_phase)
    monkeypatch.setattr("hast_jax.training.own_answers.DIALOGS_AT_ONCE", 4)
    cli.result(*training(run := tmp_path / "run", source_dir, *OWN))
    flags = "--workdir", run, "--phase", "supervised", "--checkpoint", "latest", "--history", "own"
    ranks = iter(written(cli, tmp_path / "own", *flags)[1])
    data = json.loads((source_dir / "visdial_1.0_train.json").read_text())["data"]
    split, changed = TrainedRun.load(run).split("train"), 0
    for listed, true, trained in zip(data["dialogs"], *heard.values(), strict=True):
        own = [turn["answer_options"][next(ranks).index(1)] for turn in listed["dialog"]]
        said, truth, own = (
            [split.answer_texts[answer] for answer in answers]
            for answers in (trained.answers, true.answers, own)
        )
        assert said in (truth, own)
        assert (trained.targets == true.targets).all() and (trained.options == true.options).all()
        changed += said != truth
    assert changed == 7  # That is 0.6 of 11.


def test_a_resumed_phase_hears_the_same_answers(cli, source_dir, tmp_path, monkeypatch):
    recipe = *OWN, "checkpoint_every=2", "hast.learning_rate=0.05"
    cli.result(*training(tmp_path / "unbroken", source_dir, *recipe))
    arguments = training(tmp_path / "resumed", source_dir, *recipe)
    with monkeypatch.context() as patch:
        interrupt_after(11, patch)
        cli.interrupted(*arguments)
    assert RunFolder(tmp_path / "resumed").checkpoints("hast").step("latest") == 4
    cli.result(*arguments)
    assert_same_run(tmp_path / "resumed", tmp_path / "unbroken")


def test_ctrl_c_while_the_model_answers_keeps_the_phase_before(
    cli, source_dir, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "hast_jax.training.own_answers.say", lambda _: signal.raise_signal(signal.SIGINT)
    )
    cli.interrupted(*training(tmp_path, source_dir, *OWN))
    assert "before the first step of phase hast" in cli.messages
    assert RunFolder(tmp_path).trained_phases() == ["supervised"]


def test_a_loop_of_ones_own_must_say_which_weights_answer(finished_run):
    def histories(share, **weights):
        flags = [f"--config.{own}" for own in (OWN[0], f"hast.own_history={share}")]
        batches = hast_jax.Experiment(finished_run / "config.json", "hast", flags).batches(
            **weights
        )
        return [batch.dialogs.history.tokens().tolist() for batch in batches]

    with pytest.raises(UserError, match="needs weights"):
        histories(1)
    assert histories(1, params=TrainedRun.load(finished_run).params) != histories(0)


def test_a_transformer_trains_on_them_from_another_runs_weights(cli, source_dir, tmp_path):
    bert, first = write_bert(tmp_path / "bert"), tmp_path / "first"

    def loss(name, *overrides):
        brief = *test_transformer_runs.BRIEF, *overrides
        cli.result(*test_transformer_runs.training(tmp_path / name, source_dir, bert, *brief))
        return log_of(tmp_path / name)[-1]["loss"]

    loss("first")
    true, own = (loss(f"{n}", f"init_from={first}", f"supervised.own_history={n}") for n in (0, 1))
    assert own != pytest.approx(true)
