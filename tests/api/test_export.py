import io

import chex
import pytest
import safetensors.numpy

import hast_jax
from hast_jax.core.keys import flatten
from hast_jax.runs.trained_run import TrainedRun
from tests.command_line import contents, training
from tests.game_samples import FLAGS, write_games
from tests.samples import TINY, write_run
from tests.training.test_training import weights_of


@pytest.fixture
def exported(cli, finished_run, tmp_path):
    cli.result("export", "--workdir", finished_run, "--output", tmp_path / "gift")
    return tmp_path / "gift"


def test_an_export_holds_the_best_weights_and_no_path(exported, finished_run, tmp_path_factory):
    assert [path.name for path in exported.iterdir() if path.suffix != ".json"] == [
        "weights.safetensors"
    ]
    best = {
        k.replace(".", "/"): v for k, v in flatten(TrainedRun.load(finished_run).params).items()
    }
    chex.assert_trees_all_equal(safetensors.numpy.load_file(exported / "weights.safetensors"), best)
    own_folder = tmp_path_factory.getbasetemp().name.encode()
    assert any(own_folder in content for content in contents(finished_run).values())
    assert not any(own_folder in content for content in contents(exported).values())


def test_another_machine_evaluates_it_and_chats(
    cli, exported, run_copy, source_copy, tmp_path, monkeypatch
):
    def chat(folder, *flags):
        monkeypatch.setattr("sys.stdin", io.StringIO("is it red\nis it big\n"))
        return cli.output("chat", "--workdir", folder, "--image_id", 60, *flags)

    metrics, said = hast_jax.evaluate(run_copy), chat(run_copy)
    assert hast_jax.evaluate(exported) == metrics  # This machine has the data prepared.
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "elsewhere"))
    assert "holds no data. Give --source_dir" in cli.error("evaluate", "--workdir", exported)
    assert hast_jax.evaluate(exported, source_dir=source_copy) == metrics
    assert (
        hast_jax.evaluate(exported, source_dir=source_copy, split="train")["trained_dialogs"] == 11
    )
    assert chat(exported, "--source_dir", source_copy) == said


def test_an_export_starts_a_run_but_is_none(cli, exported, finished_run, source_dir, tmp_path):
    before = contents(exported)
    assert "is an export. Use it as init_from" in cli.error(*training(exported, source_dir))
    assert "holds only the weights of" in cli.error(
        "evaluate", "--workdir", exported, "--checkpoint", "latest"
    )
    recipe = f"init_from={exported}", "supervised.learning_rate=0", "hast.epochs=0", "max_steps=1"
    cli.result(*training(tmp_path / "next", source_dir, *recipe))
    chex.assert_trees_all_equal(
        weights_of(tmp_path / "next", "supervised"), TrainedRun.load(finished_run).params
    )
    assert contents(exported) == before


def test_nothing_is_overwritten(cli, exported, run_copy):
    for output in (exported, run_copy, exported / "run.json"):
        assert "is not an empty folder" in cli.error(
            "export", "--workdir", run_copy, "--output", output
        )


@pytest.mark.parametrize(
    "damage", [lambda own: own[:-9], lambda own: own[:-1] + bytes([own[-1] ^ 1])]
)
def test_damaged_weights_are_named(cli, exported, damage):
    weights = exported / "weights.safetensors"
    weights.write_bytes(damage(weights.read_bytes()))
    assert "weights.safetensors is cut off or damaged" in cli.error(
        "evaluate", "--workdir", exported
    )


def test_a_generative_export_answers_without_training_answers(sample, tmp_path):
    write_run(tmp_path / "run", sample, "synergistic_generative")
    assert hast_jax.export(tmp_path / "run", tmp_path / "gift")["training_answers"] == 0
    assert not (tmp_path / "gift" / "training_answers.json").exists()
    ours, theirs = (
        hast_jax.load(tmp_path / name).conversation(features=sample.split.image(0)).ask("is it red")
        for name in ("run", "gift")
    )
    assert ours == theirs


def test_a_guessers_export_guesses_alike(cli, tmp_path):
    source = write_games(tmp_path / "games")
    recipe = f"--config.data.source_dir={source}", "--config.max_steps=1", "--config.hast.epochs=0"
    metrics = cli.result(
        "--config", "guesswhat_hred_hast", *FLAGS, *recipe, "--workdir", tmp_path / "run"
    )
    hast_jax.export(tmp_path / "run", tmp_path / "gift")
    again = hast_jax.evaluate(tmp_path / "gift", source_dir=source, output=tmp_path)
    assert again.items() <= metrics.items()
    assert (tmp_path / "guesses.json").read_text() == (
        tmp_path / "run/evaluation/val/guesses.json"
    ).read_text()


def test_an_export_on_generated_data_makes_its_data_again(tmp_path, monkeypatch):
    keys = "data.generated_dialogs=8", "model.encoder=hciae", "max_steps=1", "hast.epochs=0"
    metrics = hast_jax.train(
        "demo", tmp_path / "run", [*TINY, *(f"--config.{key}" for key in keys)]
    )
    hast_jax.export(tmp_path / "run", tmp_path / "gift")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "elsewhere"))
    assert hast_jax.evaluate(tmp_path / "gift") == metrics
