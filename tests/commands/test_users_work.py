"""Nothing that a user made, or waited for, is lost or replaced."""

import json
import shutil

import numpy as np
import pytest

import hast_jax
from hast_jax.core.storage import stored_path
from hast_jax.data.preparation import prepare_for_training
from hast_jax.errors import UserError
from hast_jax.evaluation.predictor import Predictor
from hast_jax.evaluation.results_folder import ResultsFolder
from hast_jax.recipes.loading import load_settings
from hast_jax.runs import checkpoints
from hast_jax.runs.run_folder import RunFolder
from tests.command_line import contents, training
from tests.samples import regions_of, write_run

QUICK = "model.encoder=late_fusion", "hast.epochs=0", "max_steps=1"
AWKWARD_NAMES = [
    "exp [v2]",
    "lr=1e-3*",
    "why?",
    "100% #1",
    "{a}@2",
    "a,b:c",
    "größe 图",
    "a\\b",
    "it's $HOME",
]


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_a_checkpoint_is_read_back_under_any_name(tmp_path, name):
    saved = RunFolder(tmp_path / name / "run").checkpoints("supervised")
    saved.save_params("best", 1, {"layer": {"kernel": np.arange(6.0)}})
    moved = shutil.move(tmp_path / name, tmp_path / "plain")
    restored = RunFolder(moved / "run").checkpoints("supervised").restore_params("best")
    assert restored["layer"]["kernel"].tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_data_is_prepared_and_read_under_any_name(source_dir, tmp_path, name):
    source = shutil.copytree(source_dir, tmp_path / name / "source")
    flags = f"--config.data.source_dir={source}", f"--config.data.data_dir={tmp_path / name}"
    val = prepare_for_training(load_settings("hacan_hast", flags).data)["val"]
    assert val.dialogs.dialog(1).image_id == 61
    assert val.images.image(61).features.tolist() == regions_of(61).tolist()
    assert list(tmp_path.iterdir()) == [tmp_path / name]


def test_a_run_and_its_data_may_lie_under_brackets(cli, source_dir, tmp_path):
    folder = tmp_path / "exp [v2]"
    source = shutil.copytree(source_dir, folder / "data")
    paths = f"data.data_dir={folder}/prepared", f"data.features={source}/*.h5"
    trained = cli.result(*training(folder / "run", source, *QUICK, *paths))
    assert cli.result("evaluate", "--workdir", folder / "run") == trained
    longer = cli.result(*training(folder / "run", source, *QUICK, *paths, "max_steps=2"))
    assert "steps 2 to 2" in cli.messages and longer["dialogs"] == 5


def test_a_save_that_cannot_be_read_back_fails_at_once_and_keeps_the_last(tmp_path, monkeypatch):
    saved, write = RunFolder(tmp_path).checkpoints("supervised"), checkpoints.write_checkpoint
    saved.save_params("best", 1, {"kernel": np.ones(3)})

    def write_without_arrays(folder, step, *more):
        write(folder, step, *more)
        shutil.rmtree(folder / str(step) / "params" / "ocdbt.process_0")
        shutil.rmtree(folder / str(step) / "params" / "d")

    monkeypatch.setattr(checkpoints, "write_checkpoint", write_without_arrays)
    with pytest.raises(UserError, match=r"Cannot save .*best/2: it cannot be read back"):
        saved.save_params("best", 2, {"kernel": np.zeros(3)})
    assert saved.restore_params("best")["kernel"].tolist() == [1, 1, 1]


def test_a_run_without_checkpoints_is_kept_when_another_takes_its_folder(cli, run_copy, source_dir):
    shutil.rmtree(run_copy / "checkpoints")
    old = {path.relative_to(run_copy): content for path, content in contents(run_copy).items()}
    cli.result(*training(run_copy, source_dir, *QUICK, "seed=1"))
    kept = run_copy / "superseded" / "1"
    assert {path.relative_to(kept): content for path, content in contents(kept).items()} == old
    assert json.loads((run_copy / "config.json").read_text())["seed"] == 1


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.delattr(Predictor, "scoring")


@pytest.mark.parametrize("name", ["metrics.json", "ranks.json", "stage_one_ranks.json"])
def test_a_strangers_results_are_not_replaced(cli, finished_run, tmp_path, no_work, name):
    (tmp_path / name).write_text("{}")
    assert f"{name} would be replaced" in cli.error(
        "evaluate", "--workdir", finished_run, "--output", tmp_path
    )
    assert contents(tmp_path) == {tmp_path / name: b"{}"}


@pytest.mark.parametrize("name", ["metrics.json", "guesses.json"])
def test_a_users_file_in_the_runs_own_results_is_kept(cli, run_copy, source_dir, name):
    (folder := run_copy / "evaluation" / "val").joinpath(name).write_text("my notes")
    before = contents(folder)
    for command in (("evaluate", "--workdir", run_copy), training(run_copy, source_dir)):
        metrics = cli.result(*command)
        assert (
            json.loads(folder.with_name("val_new").joinpath("metrics.json").read_text()) == metrics
        )
        assert contents(folder) == before


def test_further_training_moves_the_old_evaluations_away(cli, run_copy, source_dir):
    cli.result("evaluate", "--workdir", run_copy, "--split", "train")
    old = sorted(contents(run_copy / "evaluation").values())
    cli.result(*training(run_copy, source_dir, "hast.epochs=3"))
    assert [path.name for path in (run_copy / "evaluation").iterdir()] == ["val"]
    assert sorted(contents(run_copy / "superseded" / "1" / "evaluation").values()) == old


def test_own_results_are_replaced_and_no_stale_one_stays(cli, finished_run, sample, tmp_path):
    write_run(tmp_path / "run", sample, "synergistic")
    (output := tmp_path / "out").mkdir()
    (output / "notes.txt").write_text("mine")
    cli.result("evaluate", "--workdir", tmp_path / "run", "--output", output)
    assert (output / "stage_one_ranks.json").exists()
    metrics = cli.result("evaluate", "--workdir", finished_run, "--output", output)
    assert json.loads((output / "metrics.json").read_text()) == metrics
    assert {path.name for path in output.glob("[!.]*")} == {
        "predictions.jsonl",
        "metrics.json",
        "ranks.json",
        "notes.txt",
    }


def test_results_that_were_half_replaced_are_still_ours(tmp_path, monkeypatch):
    folder = ResultsFolder(stored_path(tmp_path), ["a.json", "b.json"])
    folder.write({"a.json": 1, "b.json": 1}, {})

    def fill_the_disk(path, content):
        if path.name == "b.json":
            raise UserError("The disk is full.")
        path.write_bytes(content)

    with monkeypatch.context() as patch:
        patch.setattr("hast_jax.evaluation.results_folder.write_bytes", fill_the_disk)
        with pytest.raises(UserError, match="full"):
            folder.write({"a.json": 2, "b.json": 2}, {})
    folder.write({"a.json": 3}, {})
    assert [path.read_text() for path in tmp_path.glob("?.json")] == ["3\n"]


@pytest.mark.parametrize(
    ("command", "output", "message"),
    [
        ("evaluate", "ranks.json", "names a file"),
        ("evaluate", "mine.html", "names a file"),
        ("evaluate", "mine.html/results", "Cannot write in"),
        ("generate", "answers.json", "names a file"),
        ("report", "mine.html", "is not a report"),
        ("report", "mine.html/report.html", "Cannot write in"),
    ],
)
def test_a_bad_output_is_refused_before_the_work(
    cli, finished_run, tmp_path, no_work, command, output, message
):
    (tmp_path / "mine.html").write_text("mine")
    assert message in cli.error(command, "--workdir", finished_run, "--output", tmp_path / output)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["score", "--dialogs", "d", "--ranks", "a", "--ranks", "b"], "--ranks takes one value"),
        (["chat", "--workdir", "a", "--workdir", "b"], "--workdir takes one value"),
        (["--config", "demo", "--config", "late_fusion", "--workdir", "a"], "--config takes one"),
        (["--config", "demo", "--workdir", ""], "--workdir is empty"),
        (["evaluate", "--workdir", "a", "--workdir", ""], "--workdir is empty"),
        (["evaluate", "--workdir", "a", "--source_dir="], "--source_dir is empty"),
        (["prepare", "--config", "demo", "--config.data.features="], "data.features is empty"),
        (["evaluate", "--workdir", "a", "--combine", "sum"], "is for an ensemble"),
        (["compare", "--dialogs", "d", "--ranks", "a", "", "--ranks", "b"], "--ranks is empty"),
    ],
)
def test_a_value_that_would_be_dropped_is_refused(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in cli.error(*arguments)
    assert not list(tmp_path.iterdir())


def test_an_empty_name_is_no_run_in_python_either():
    with pytest.raises(UserError, match="name is empty"):
        hast_jax.load("")
