import json
import shutil

import chex
import numpy as np
import pytest

from hast_jax.runs.run_folder import RunFolder
from hast_jax.runs.trained_run import TrainedRun
from hast_jax.training.meter import Meter
from tests.command_line import contents, training
from tests.samples import IMAGE_IDS, OPTIONS, dialog_file, write_features, write_json


def log_of(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def weights_of(workdir, phase="", kind="latest"):
    return TrainedRun.load(workdir, phase, kind).params


def assert_same_run(workdir, unbroken):
    for phase in ("supervised", "hast"):
        for kind in ("latest", "best"):
            chex.assert_trees_all_equal(
                *(weights_of(run, phase, kind) for run in (workdir, unbroken))
            )
    untimed = {"dialogs_per_second": 0, "input_wait": 0}
    assert [line | untimed for line in log_of(workdir)] == [
        line | untimed for line in log_of(unbroken)
    ]


def test_the_log_has_every_step_and_val_after_each_epoch(finished_run):
    log = log_of(finished_run)
    assert [line["step"] for line in log] == list(range(1, 13))
    assert [line["phase"] for line in log] == ["supervised"] * 6 + ["hast"] * 6
    assert [line["learning_rate"] for line in log] == [1e-3] * 3 + [5e-4] * 3 + [1e-4] * 6
    assert [line["step"] for line in log if "val_mrr" in line] == [3, 6, 9, 12]
    assert all(line["loss"] > 0 and line["dialogs_per_second"] > 0 for line in log)
    events = b"".join(contents(finished_run / "tensorboard").values())
    assert events.count(b"hast/advantage") == 6


def test_the_final_evaluation_is_of_the_best_epoch(finished_run):
    best = max(log_of(finished_run)[2::3], key=lambda line: line["val_mrr"])
    metrics = json.loads((finished_run / "evaluation" / "val" / "metrics.json").read_text())
    assert metrics["mrr"] == best["val_mrr"]
    assert metrics["checkpoint"] == f"checkpoints/{best['phase']}/best/{3 * best['epoch']:.0f}"


def interrupt_after(steps, monkeypatch):
    countdown, add = iter(range(steps, -1, -1)), Meter.add

    def add_or_interrupt(self, *arguments):
        if next(countdown, None) == 0:
            raise KeyboardInterrupt
        add(self, *arguments)

    monkeypatch.setattr(Meter, "add", add_or_interrupt)


def test_a_resumed_run_equals_an_unbroken_one_bit_for_bit(
    cli, finished_run, source_dir, tmp_path, monkeypatch
):
    arguments = training(tmp_path, source_dir, "checkpoint_every=2")
    # Each stop is in mid-epoch and a logged step past its checkpoint: steps 5 and 11.
    for steps in (5, 7):
        with monkeypatch.context() as patch:
            interrupt_after(steps, patch)
            cli.interrupted(*arguments)
    assert log_of(tmp_path)[-1]["step"] == 11
    cli.result(*arguments)
    assert_same_run(tmp_path, finished_run)


def test_a_longer_first_phase_gives_the_longer_run_and_keeps_the_old(
    cli, finished_run, source_dir, tmp_path
):
    cli.result(*training(tmp_path, source_dir, "supervised.epochs=1", "hast.epochs=1"))
    old = sorted(contents(tmp_path / "checkpoints" / "hast").values())
    cli.result(*training(tmp_path, source_dir))
    assert_same_run(tmp_path, finished_run)
    assert sorted(contents(tmp_path / "superseded" / "1" / "hast").values()) == old


def test_a_moved_run_resumes_from_moved_data(cli, run_copy, source_copy):
    checkpoints = contents(run_copy / "checkpoints")
    metrics = json.loads((run_copy / "evaluation" / "val" / "metrics.json").read_text())
    assert cli.result(*training(run_copy, source_copy, "log_every=7")) == metrics
    assert contents(run_copy / "checkpoints") == checkpoints


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.hidden_size=16", "model.hidden_size was 8 and is now 16"),
        ("data.answer_length=9", "data.answer_length was 4 and is now 9"),
        ("data.features=none", "data.features was 'files' and is now 'none'"),
        ("batch_size=2", "batch_size was 4 and is now 2"),
        ("hast.epochs=1", "phase hast has run 6 steps"),
        ("hast.topk=1", "no key hast.topk"),
    ],
)
def test_a_changed_setting_is_refused_and_changes_nothing(
    cli, run_copy, source_dir, override, message
):
    before = contents(run_copy)
    assert message in cli.error(*training(run_copy, source_dir, override))
    assert contents(run_copy) == before


@pytest.mark.parametrize("part", ["dialogs", "features"])
def test_changed_data_is_refused_and_changes_nothing(cli, run_copy, source_copy, part):
    if part == "dialogs":
        write_json(source_copy / "visdial_1.0_train.json", dialog_file(IMAGE_IDS["train"], seed=9))
    else:
        write_features(source_copy / "features_train.h5", range(29, 41))
    before = contents(run_copy)
    assert f"the train {part} (" in cli.error(*training(run_copy, source_copy))
    assert contents(run_copy) == before


def test_another_programs_folder_is_left_alone(cli, source_dir, tmp_path):
    (tmp_path / "config.json").write_text("mine")
    assert "not a run folder" in cli.error(*training(tmp_path, source_dir))
    assert contents(tmp_path) == {tmp_path / "config.json": b"mine"}


def test_a_non_finite_loss_stops_the_run_at_its_last_good_checkpoint(cli, source_dir, tmp_path):
    exploding = "supervised.learning_rate=1e-3", "supervised.decay_rate=1e41", "checkpoint_every=99"
    message = cli.error(*training(tmp_path, source_dir, *exploding))
    assert "diverged" in message
    assert "step 3 is intact" in message
    chex.assert_tree_all_finite(weights_of(tmp_path))


def test_init_from_takes_the_weights_and_the_vocabulary(cli, finished_run, source_copy, tmp_path):
    path = source_copy / "visdial_1.0_train.json"
    path.write_text(path.read_text().replace("dog", "fox"))
    frozen = (
        f"init_from={finished_run}",
        "supervised.learning_rate=0",
        "hast.epochs=0",
        "max_steps=1",
    )
    workdir = tmp_path / "run"
    assert "Its weights need --config.model.eca_heads=3," in cli.error(
        *training(workdir, source_copy, *frozen, "model.eca_heads=2")
    )
    assert not workdir.exists()
    cli.result(*training(workdir, source_copy, *frozen))
    chex.assert_trees_all_equal(weights_of(workdir), weights_of(finished_run, kind="best"))
    assert RunFolder(workdir).read().tokenizer == RunFolder(finished_run).read().tokenizer


def test_a_profile_and_the_wait_for_input_are_recorded(cli, source_dir, tmp_path):
    cli.result(*training(tmp_path, source_dir, "profile_steps=2", "hast.epochs=0"))
    assert list(tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb"))
    assert all(0 < line["input_wait"] < 1 for line in log_of(tmp_path))


def test_glove_starts_the_embeddings(cli, source_dir, tmp_path):
    (tmp_path / "glove.txt").write_text("dog 1 2 3 4 5 6\n")
    frozen = "supervised.learning_rate=0", "hast.epochs=0", "max_steps=1"
    cli.result(*training(tmp_path, source_dir, f"data.glove={tmp_path}/glove.txt", *frozen))
    dog = RunFolder(tmp_path).read().tokenizer.words.index("dog")
    np.testing.assert_array_equal(weights_of(tmp_path)["embeddings"][dog], [1, 2, 3, 4, 5, 6])


def test_a_damaged_checkpoint_is_named_and_the_earlier_one_serves(
    cli, run_copy, finished_run, source_dir
):
    newest = run_copy / "checkpoints" / "hast" / "latest" / "6"
    for path, content in contents(newest / "params").items():
        path.write_bytes(content[: len(content) // 2])
    latest = "evaluate", "--workdir", run_copy, "--checkpoint", "latest"
    assert f"{newest} is damaged" in cli.error(*latest)
    cli.result(*training(run_copy, source_dir))
    assert f"{newest} is damaged" in cli.messages
    assert (run_copy / "checkpoints" / "hast" / "damaged_6").is_dir()
    assert_same_run(run_copy, finished_run)


def test_a_run_without_its_latest_checkpoints_is_not_started_anew(cli, run_copy, source_dir):
    shutil.rmtree(run_copy / "checkpoints" / "supervised" / "latest")
    before = contents(run_copy)
    assert "latest is gone" in cli.error(*training(run_copy, source_dir))
    assert contents(run_copy) == before


def test_dense_labels_may_arrive_during_a_run(cli, run_copy, source_copy):
    dense = [{"image_id": 60, "round_id": 1, "gt_relevance": [1] * OPTIONS}]
    write_json(source_copy / "visdial_1.0_val_dense_annotations.json", dense)
    assert cli.result(*training(run_copy, source_copy))["ndcg"] == pytest.approx(1)
