"""The default model is the phase, epoch and stage that scored best on val."""

import io
import shutil

import chex
import numpy as np
import pytest

import hast_jax
from hast_jax.errors import UserError
from hast_jax.recipes.loading import load_settings
from hast_jax.runs.model_choice import choose, keep_if_best
from hast_jax.runs.run_folder import RunFolder
from tests.command_line import training
from tests.samples import IMAGE_IDS, dialog_file, write_features, write_json
from tests.training.test_training import log_of, weights_of


def mrr(*stages):
    return [{"mrr": value} for value in stages]


def both(mrr, ndcg):
    return [{"mrr": mrr, "ndcg": ndcg}]


@pytest.mark.parametrize(
    ("epochs", "expected"),
    [
        ({"supervised": [None, mrr(0.2), mrr(0.4), mrr(0.3)]}, ("supervised", 2, 1)),
        ({"supervised": [None, mrr(0.34)], "joint": [None, mrr(0.2, 0.19)]}, ("supervised", 1, 1)),
        ({"joint": [None, mrr(0.4, 0.3), mrr(0.5, 0.2), mrr(0.3, 0.45)]}, ("joint", 2, 1)),
        ({"joint": [None, mrr(0.4, 0.3), mrr(0.3, 0.45)]}, ("joint", 2, 2)),
        ({"hast": [mrr(0.5), mrr(0.4)]}, ("hast", 0, 1)),
        ({"supervised": [mrr(0.4), mrr(0.4)], "hast": [None, mrr(0.4)]}, ("hast", 1, 1)),
        ({"hast": [None, [{"error": 0.3}], [{"error": 0.2}], [{"error": 0.4}]]}, ("hast", 2, 1)),
        ({"dense": [both(0.5, 0.3), both(0.3, 0.5), both(0.4, 0.4)]}, ("dense", 1, 1)),
        ({"dense": [both(0.3, 0.5), both(0.5, 0.4)]}, ("dense", 0, 1)),
        (
            {"supervised": [None, mrr(0.6)], "dense": [mrr(0.6), mrr(0.5), mrr(0.4)]},
            ("dense", 2, 1),
        ),
    ],
)
def test_the_choice_on_worked_scores(sample, tmp_path, epochs, expected):
    run = RunFolder(tmp_path)
    for phase, scores in epochs.items():
        for epoch, stages in enumerate(scores):
            if stages:
                params = {"epoch": np.array([epoch])}
                keep_if_best(run, sample.settings, phase, 3 * epoch, epoch, params, stages)
    choice = choose(run, sample.settings)
    assert (choice.phase, choice.epoch, choice.stage) == expected
    assert run.checkpoints(choice.phase).restore_params(choice.kind)["epoch"] == [choice.epoch]


def test_weights_that_have_met_their_own_history_win_over_earlier_ones(tmp_path):
    run, settings = RunFolder(tmp_path), load_settings("hacan_own_history")
    chosen = []
    for phase, step, score in (("supervised", 3, 0.5), ("hast", 3, 0.4), ("hast", 6, 0.3)):
        keep_if_best(run, settings, phase, step, step / 3, {"weights": np.zeros(1)}, mrr(score))
        chosen.append(choose(run, settings)[:3])
    assert chosen == [("supervised", "best", 3), ("hast", "best", 3), ("hast", "best", 3)]


def test_a_harmful_phase_is_passed_over_by_every_command(cli, tmp_path, monkeypatch):
    # Val repeats the training dialogs, so that the first phase surely gains on it.
    for split in ("train", "val"):
        write_json(tmp_path / f"visdial_1.0_{split}.json", dialog_file(IMAGE_IDS["train"]))
        write_features(tmp_path / f"{split}.h5", IMAGE_IDS["train"])
    run, common = tmp_path / "run", ("hast.epochs=0", "model.dropout=0", "batch_size=11")
    good = "supervised.epochs=8", "supervised.learning_rate=0.05", "supervised.decay_every=99"
    harmful = "joint.epochs=2", "joint.learning_rate=5.0"

    def train(workdir, *flags):
        return cli.result(*training(workdir, tmp_path, *common, *flags, config="synergistic"))

    trained = train(run, *good, *harmful)
    best = max(log_of(run)[:8], key=lambda line: line["val_mrr"])
    named = {"phase": "supervised", "epoch": best["epoch"], "stage": 1, "mrr": best["val_mrr"]}
    assert trained.items() >= (named | {"picked_on_val": True}).items()
    assert cli.result("evaluate", "--workdir", run) == trained
    joint = cli.result("evaluate", "--workdir", run, "--phase", "joint")
    assert joint["stage"] == 2
    assert max(joint["mrr"], joint["stage_one"]["mrr"]) < trained["mrr"] - 0.1

    monkeypatch.setattr("sys.stdin", io.StringIO(""))
    cli.output("chat", "--workdir", run, "--image_id", 30)
    assert f"phase supervised, epoch {best['epoch']:.0f}, stage 1" in cli.messages

    tuned = train(tmp_path / "tuned", f"init_from={run}", "supervised.epochs=0", *harmful)
    assert (tuned["mrr"], tuned["epoch"], tuned["stage"]) == (trained["mrr"], 0, 1)
    chex.assert_trees_all_equal(
        weights_of(tmp_path / "tuned", kind="best"), weights_of(run, "supervised", "best")
    )


def test_only_a_score_that_was_picked_on_says_so(cli, run_copy, source_copy):
    evaluate = "evaluate", "--workdir", run_copy
    assert cli.result(*evaluate, "--source_dir", source_copy)["picked_on_val"]
    assert "picked_on_val" not in cli.result(*evaluate, "--checkpoint", "latest")
    write_json(source_copy / "visdial_1.0_val.json", dialog_file([70, 71]))
    write_features(source_copy / "features_val.h5", [70, 71])
    assert "picked_on_val" not in cli.result(*evaluate, "--source_dir", source_copy)


def test_a_checkpoint_that_is_asked_for_but_absent_is_refused(cli, run_copy):
    shutil.rmtree(run_copy / "checkpoints" / "hast" / "latest")
    message = cli.error("evaluate", "--workdir", run_copy, "--checkpoint", "latest")
    assert "hast has no latest checkpoint" in message
    assert not (run_copy / "evaluation" / "val_latest").exists()
    with pytest.raises(UserError, match='not "last"'):
        hast_jax.load(run_copy, checkpoint="last")
