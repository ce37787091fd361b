"""What release 0.1.0 stored opens whole: run folders, prepared data and `extract`'s file."""

import io
import json
import re
import shutil
import tarfile
import zipfile
from pathlib import Path

import chex
import pytest

import hast_jax
from hast_jax.core.keys import flatten
from hast_jax.runs import migrations
from hast_jax.runs.run_folder import RunFolder
from hast_jax.tfds_builders.visdial_files import read_dialogs
from tests.command_line import contents
from tests.game_samples import write_lines
from tests.samples import write_json
from tests.stored.make import QUESTIONS, RECIPES
from tests.training.test_training import log_of, weights_of

ARCHIVE = Path(__file__).parents[1] / "stored" / "0.1.0.tar.xz"
CHATTING = [name for name, (source, *_) in RECIPES.items() if source != "games"]
DATA = "--data_dir", "prepared"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Unpacks the archive into the current folder, and returns what the release printed."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def assert_scores(actual, expected):
    actual, expected = flatten(actual), flatten(expected)
    assert {key: actual[key] for key in expected} == pytest.approx(expected)


def evaluate(cli, name, *flags):
    return cli.result("evaluate", "--workdir", f"runs/{name}", *DATA, "--output", "out", *flags)


@pytest.mark.parametrize("name", RECIPES)
def test_a_run_gives_its_stored_scores_and_starts_another_without_changing(cli, stored, name):
    shutil.rmtree("sources")
    before, expected = contents(Path("runs")) | contents(Path("prepared")), stored[name]["metrics"]
    metrics = evaluate(cli, name, "--phase", expected["phase"])
    assert_scores(metrics, expected)
    assert metrics["picked_on_val"]
    [submission] = set(Path("out").glob("[gr]*.json"))
    records = json.loads(submission.read_text())
    assert [{k: v for k, v in r.items() if k != "options_digest"} for r in records] == json.loads(
        Path(f"runs/{name}/evaluation/val/{submission.name}").read_text()
    )

    start = f"init_from=runs/{name}", f"init_phase={expected['phase']}", "data.source_dir="
    frozen = (
        "max_steps=1",
        *(f"{p}.learning_rate=0" for p in ("supervised", "joint", "hast", "dense")),
    )
    flags = [f"--config.{flag}" for flag in (*start, *frozen, "hast.epochs=0", "batch_size=16")]
    cli.result(*stored[name]["flags"], *flags, "--workdir", "next")
    chex.assert_trees_all_equal(
        weights_of("next"), weights_of(f"runs/{name}", expected["phase"], "best")
    )
    assert contents(Path("runs")) | contents(Path("prepared")) == before


@pytest.mark.parametrize("name", CHATTING)
def test_a_run_chats_as_it_did_without_changing(cli, stored, monkeypatch, name):
    shutil.rmtree(f"runs/{name}/answer_vectors", ignore_errors=True)
    before, phase = contents(Path("runs")), stored[name]["metrics"]["phase"]
    monkeypatch.setattr("sys.stdin", io.StringIO(QUESTIONS))
    said = cli.output(
        "chat", "--workdir", f"runs/{name}", "--image_id", 60, "--phase", phase, *DATA
    )
    now, then = (re.split(r" *([\d.]+)%", text) for text in (said, stored[name]["chat"]))
    assert now[::2] == then[::2]
    assert list(map(float, now[1::2])) == pytest.approx(list(map(float, then[1::2])), abs=0.11)
    assert contents(Path("runs")) == before


def test_the_stopped_run_ends_as_it_would_have(cli, stored):
    expected, run = stored["stopped"], Path("runs/stopped")
    assert 0 < len(log_of(run)) < len(expected["losses"])
    assert_scores(cli.result(*expected["flags"], "--workdir", run), expected["resumed"])
    assert [line["loss"] for line in log_of(run)] == pytest.approx(expected["losses"], abs=1e-4)
    assert json.loads((run / "run.json").read_text())["format_version"] == migrations.FORMAT_VERSION
    record = RunFolder(run).read()
    assert record.trains_in_file_order
    assert not record.divides_val_by_photo


def test_a_run_on_own_dialogs_keeps_its_lists_and_a_new_run_gets_new_ones(cli, stored, monkeypatch):
    flags, expected = stored["own_photos"]["flags"], stored["own_photos"]["metrics"]
    assert_scores(cli.result(*flags, "--workdir", "runs/own_photos"), expected)
    assert "those that release 0.1.0 built" in cli.messages
    score = "score", "--dialogs", "sources/own/dialogs_val.jsonl", "--ranks"
    assert "another list" in cli.error(*score, "runs/own_photos/evaluation/val_new/ranks.json")
    assert "other lists" in cli.error(*score, "runs/own_photos/evaluation/val/ranks.json")

    # Full lists would hold all the answers of so small a file, in either release.
    monkeypatch.setattr("hast_jax.tfds_builders.candidate_lists.OPTIONS", 5)
    fresh = cli.result(*flags, "--workdir", "new")
    assert cli.result(*score, "new/evaluation/val/ranks.json")["mrr"] == fresh["mrr"]
    members = "--workdir", "runs/own_photos", "--workdir", "new"
    assert "different dialogs" in cli.error("evaluate", *members)


@pytest.mark.parametrize("name", ["hacan", "mfb", "generative"])
def test_the_default_model_is_the_best_of_the_stored_checkpoints(stored, name):
    log, scores = log_of(Path("runs", name)), []
    for phase in {line["phase"] for line in log}:
        lines = [line for line in log if line["phase"] == phase and "val_mrr" in line]
        kept = max(lines, key=lambda line: line["val_mrr"])
        scores += [kept["val_mrr"], kept.get("val_stage_one_mrr", 0)]
    assert hast_jax.load(f"runs/{name}").run.choice.val["mrr"] == max(scores)


def test_the_default_evaluation_goes_beside_the_stored_one(cli, stored):
    before = contents(Path("runs"))
    metrics = cli.result("evaluate", "--workdir", "runs/generative", *DATA)
    assert metrics["mrr"] > stored["generative"]["metrics"]["mrr"]
    assert Path("runs/generative/evaluation/val_new/ranks.json").exists()
    assert before.items() < contents(Path("runs")).items()


def test_its_ranks_are_refused_for_a_file_whose_options_it_dropped(cli, stored):
    built = read_dialogs(Path("sources/own/dialogs_val.jsonl"))
    options = [built.answers[option] for option in built.dialogs[0].options[0]]
    records = list(map(json.loads, Path("sources/own/dialogs_val.jsonl").read_text().splitlines()))
    for turn in (turn for record in records for turn in record["dialog"]):
        turn["answer_options"] = options
    dialogs, ranks = (
        write_lines(Path("listed.jsonl"), records),
        "runs/own_photos/evaluation/val/ranks.json",
    )
    assert "is from release 0.1.0" in cli.error("score", "--dialogs", dialogs, "--ranks", ranks)


def test_a_run_that_could_not_be_read_under_its_name_now_can(cli, stored):
    assert_scores(evaluate(cli, "hciae [v2]"), stored["hciae"]["metrics"])


def test_the_images_that_it_trained_on_are_counted(cli, stored):
    assert evaluate(cli, "hciae", "--split", "train")["shared_images"] == 11


def test_extracts_file_is_complete_and_fits_a_photo(cli, stored):
    features = Path("sources/own/features.h5")
    before, photos = features.read_bytes(), ("--images", "photos.zip", "--weights", "weights")
    assert cli.result("extract", *photos, "--output", features)["images"] == 16
    assert features.read_bytes() == before

    model = hast_jax.load("runs/own_photos", weights="weights", data_dir="prepared")
    with zipfile.ZipFile("photos.zip") as archive:
        from_photo = model.conversation(archive.extract("60.jpg"), caption="a dog")
    by_id = model.conversation(image_id=60, caption="a dog")
    assert from_photo.scores("is it red", ["yes", "no"]) == pytest.approx(
        by_id.scores("is it red", ["yes", "no"]), abs=1e-3
    )


def test_prepared_data_alone_trains_a_new_run(cli, stored):
    shutil.rmtree("sources")
    alone = "--config.data.source_dir=", "--config.data.version=1.0"
    assert cli.result(*stored["hciae"]["flags"], *alone, "--workdir", "new")["dialogs"] == 5


def test_an_altered_or_newer_run_is_named(cli, stored):
    header = json.loads(Path("runs/hacan/run.json").read_text())
    write_json(Path("runs/hacan/run.json"), header | {"format_version": 99})
    assert "format version 99" in cli.error("evaluate", "--workdir", "runs/hacan")
    write_json(Path("runs/hacan/run.json"), {"format_version": 1})
    assert "have been altered" in cli.error("evaluate", "--workdir", "runs/hacan")
