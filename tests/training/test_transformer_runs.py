"""The transformer recipes through the commands, on a tiny model with random weights."""

import io
import json
import pickle
import shutil

import chex
import cloudpickle
import h5py
import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy.stats import zscore

import hast_jax
from hast_jax.data.loader import Loader
from hast_jax.errors import UserError
from hast_jax.main import main
from tests import samples
from tests.game_samples import TRAIN, write_games, write_lines
from tests.tiny_bert import CLASSES, FLAGS, add_details, boxes_of, classes_of, write_bert

BRIEF = "batch_size=11", "supervised.epochs=1", "joint.epochs=0", "model.reranker=False"


def training(workdir, source, model, *overrides, config="transformer:small"):
    keys = f"data.source_dir={source}", f"model.pretrained={model}", *overrides
    return ["--config", config, "--workdir", workdir, *FLAGS, *(f"--config.{own}" for own in keys)]


def fitting(phase, epochs):
    keys = (
        f"epochs={epochs}",
        "learning_rate=0.03",
        "warmup_steps=0",
        "group_rates=pretrained=1",
        "frozen=",
    )
    return [f"{phase}.{own}" for own in keys]


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return add_details(samples.write_source(tmp_path_factory.mktemp("source")))


@pytest.fixture(scope="module")
def model_dir(tmp_path_factory):
    return write_bert(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="module")
def run(source, tmp_path_factory):
    """It has all three phases, and the folder that its model came from is gone."""
    workdir, folder = tmp_path_factory.mktemp("run"), tmp_path_factory.mktemp("gone") / "tiny"
    recipe = "batch_size=11", "model.dropout=0.002", "model.hidden_size=16", "model.reranker=True"
    recipe += *fitting("supervised", 60), "joint.epochs=2", "joint.warmup_steps=0", "hast.epochs=1"
    assert main(list(map(str, training(workdir, source, write_bert(folder), *recipe)))) == 0
    shutil.rmtree(folder)
    return workdir


def test_it_learns_its_dialogs_in_three_phases_and_reports(cli, run, tmp_path):
    log = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert list(dict.fromkeys(line["phase"] for line in log)) == ["supervised", "joint", "hast"]
    assert "advantage" in log[-1]
    latest = "--workdir", run, "--phase", "hast", "--checkpoint", "latest"
    fitted = cli.result("evaluate", *latest, "--split", "train")
    assert min(fitted["mrr"], fitted["stage_one"]["mrr"]) > 0.8
    cli.output("report", *latest, "--output", tmp_path / "report.html")
    assert "<svg" in (tmp_path / "report.html").read_text()


def test_training_starts_from_the_published_weights(source, model_dir):
    arguments = training("", source, model_dir)
    params = hast_jax.Experiment(arguments[1], overrides=arguments[4:]).initial_params()
    published = load_file(model_dir / "model.safetensors")["embeddings.word_embeddings.weight"]
    np.testing.assert_array_equal(params["pretrained"]["words"][1:], published)


def test_a_worker_process_makes_the_same_batches(source, model_dir):
    arguments = training("", source, model_dir)
    experiment = hast_jax.Experiment(arguments[1], overrides=arguments[4:])
    experiment.initial_params()
    phase = experiment.phase
    loader = Loader(phase.split, 4, 2, phase.layout(experiment.model), training=True)
    expected = loader.batch([3, 1, 4, 5])
    chex.assert_trees_all_equal(
        pickle.loads(cloudpickle.dumps(loader)).batch([3, 1, 4, 5]), expected
    )


def test_a_box_that_is_no_number_is_refused_with_its_image(cli, source, model_dir, tmp_path):
    copy = shutil.copytree(source, tmp_path / "source")
    with h5py.File(copy / "features_train.h5", "a") as file:
        file["boxes"][0, 0, 0] = np.nan
    message = cli.error(*training(tmp_path / "run", copy, model_dir, *BRIEF))
    assert "boxes of image 40 are not all numbers" in message


def test_an_export_chats_with_the_scores_of_evaluate(cli, run, source, tmp_path):
    export = tmp_path / "export"
    cli.result("export", "--workdir", run, "--phase", "joint", "--output", export)
    assert not any(str(run.parent) in path.read_text() for path in export.rglob("*.json"))
    trained = hast_jax.load(run, "joint").run
    val = trained.split("val")
    [rows, *_], dialog = trained.scores(val)[-1], val.dialog(0)

    features, classes = samples.regions_of(60), [CLASSES[own] for own in classes_of(60)]
    model = hast_jax.load(export)
    talk = model.conversation(
        features=features, boxes=boxes_of(60), classes=classes, caption=val.caption_text(0)
    )
    for t, row in enumerate(rows):
        question = val.question_texts[dialog.questions[t]]
        options = [val.answer_texts[own] for own in dialog.options[t]]
        np.testing.assert_allclose(talk.scores(question, options), row, atol=1e-3)
        assert sum(answer.probability for answer in talk.ask(question, 4)) == pytest.approx(1)
        talk.correct(t + 1, val.answer_texts[dialog.answers[t]])
    talk.history *= 30
    assert talk.attention("is it red").history.argmax() not in range(1, 100)

    with pytest.raises(UserError, match="trained on regions with boxes and class names"):
        model.conversation(features=features)
    with pytest.raises(UserError, match="boxes must run from 0 to 1"):
        model.conversation(features=features, boxes=640 * boxes_of(60), classes=classes)


def test_chat_names_an_unknown_word_as_it_was_typed(cli, run, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("is it Zebra red\n"))
    cli.output("chat", "--workdir", run, "--image_id", 60)
    assert "Unknown words: Zebra\n" in cli.messages


def test_features_without_what_it_was_trained_on_are_refused(cli, run, source, tmp_path):
    copy = shutil.copytree(source, tmp_path / "source")
    with h5py.File(copy / "features_val.h5", "a") as file:
        del file["class_names"]
    message = cli.error("evaluate", "--workdir", run, "--source_dir", copy)
    assert "trained on regions with class names, which the features of val lack" in message


def test_a_model_trained_without_class_names_is_never_shown_them(cli, source, model_dir, tmp_path):
    copy, workdir = shutil.copytree(source, tmp_path / "source"), tmp_path / "run"
    with h5py.File(copy / "features_train.h5", "a") as file:
        del file["classes"]
    result = cli.result(*training(workdir, copy, model_dir, *BRIEF))
    assert hast_jax.load(workdir).run.split("val").classes(60) == []
    other = tmp_path / "other"
    assert (
        cli.result(*training(other, source, model_dir, *BRIEF, "data.class_names=False")) == result
    )


def test_an_ensemble_with_an_lstm_model(cli, run, finished_run, source):
    total, ranks = 0, []
    for workdir in (run, finished_run):
        trained = hast_jax.load(workdir).run
        val = trained.split("val")
        total += zscore(np.ma.masked_invalid(trained.scores(val)[-1]), axis=-1).filled(-9)
    for index, dialog in enumerate(map(val.dialog, range(len(val)))):
        ranks += [
            np.sum(row >= row[true])
            for row, true in zip(total[index], dialog.targets, strict=False)
        ]
    both = "--workdir", run, "--workdir", finished_run, "--source_dir", source
    assert cli.result("evaluate", *both)["mean_rank"] == pytest.approx(np.mean(ranks))


def test_withheld_class_names_are_as_if_the_file_had_none(cli, run, finished_run):
    trained = hast_jax.load(run).run
    val = trained.split("val")
    withheld = trained.scores(val, "class_names")[-1]
    vars(val)["region_details"] = ("boxes",)
    np.testing.assert_allclose(withheld, trained.scores(val)[-1], atol=1e-5)
    refused = cli.error("evaluate", "--workdir", finished_run, "--withhold", "class_names")
    assert "reads no class names" in refused


def test_dense_fine_tuning_from_an_export_learns_the_labels(cli, run, source, tmp_path):
    copy, workdir = shutil.copytree(source, tmp_path / "source"), tmp_path / "run"
    dialogs = json.loads((copy / "visdial_1.0_val.json").read_text())["data"]["dialogs"]
    labels = [np.eye(samples.OPTIONS)[own["dialog"][0]["gt_index"] - 1].tolist() for own in dialogs]
    dense = [
        {"image_id": own["image_id"], "round_id": 1, "gt_relevance": relevance}
        for own, relevance in zip(dialogs, labels, strict=True)
    ]
    samples.write_json(copy / "visdial_1.0_val_dense_annotations.json", dense)
    cli.result("export", "--workdir", run, "--phase", "joint", "--output", tmp_path / "export")
    recipe = f"init_from={tmp_path / 'export'}", "data.train_on_val=1", "model.hidden_size=16"
    recipe += "model.reranker=True", *fitting("dense", 30)
    arguments = training(workdir, copy, "tiny", *recipe, config="transformer:small,dense")
    assert cli.result(*arguments)["ndcg"] == 1


def test_own_dialogs_in_chinese_and_a_dialog_past_the_positions(cli, model_dir, tmp_path):
    # The caption alone tells the answer, and a word tokenizer would see it as one word.
    def record(image_id, rounds=1):
        animal = "狗猫"[image_id % 2]
        caption = "有一只红色的"[: 1 + image_id % 5] + animal
        turns = [
            {"question": "是狗吗\N{FULLWIDTH QUESTION MARK}", "answer": f"是{animal}"}
        ] * rounds
        return {"image_id": image_id, "caption": caption, "dialog": turns}

    write_lines(tmp_path / "dialogs_train.jsonl", [record(own) for own in range(10)])
    write_lines(
        tmp_path / "dialogs_val.jsonl", [record(20), record(21), record(22), record(23, 12)]
    )
    recipe = *BRIEF, "data.features=none", *fitting("supervised", 40)
    result = cli.result(*training(tmp_path / "run", tmp_path, model_dir, *recipe))
    assert "unknown to the model" not in cli.messages
    # The context has 8 tokens and a round 6, so the tenth question would end past position 60.
    assert result["rounds_past_positions"] == 3
    talk = hast_jax.load(tmp_path / "run").conversation
    assert [talk(caption=f"有{own}").ask("是狗吗")[0].text for own in "狗猫"] == ["是狗", "是猫"]


def test_a_script_that_the_model_lacks_is_mentioned(cli, model_dir, tmp_path):
    turns = [{"question": "это кот", "answer": own} for own in ("да", "нет")]
    for split, image_id in (("train", 1), ("val", 2)):
        record = {"image_id": image_id, "caption": "кот", "dialog": turns}
        write_lines(tmp_path / f"dialogs_{split}.jsonl", [record])
    cli.result(*training(tmp_path / "run", tmp_path, model_dir, *BRIEF, "data.features=none"))
    assert "set model.pretrained to a multilingual model" in cli.messages


def test_the_guesser_learns_its_games_and_reports(cli, model_dir, tmp_path):
    source = write_games(tmp_path / "games", [own for own in TRAIN if len(own["qas"]) <= 5])
    recipe = *fitting("supervised", 40), "model.category_size=5"
    arguments = training(
        tmp_path / "run", source, model_dir, *recipe, config="guesswhat_transformer:small"
    )
    cli.result(*arguments)
    latest = "--workdir", tmp_path / "run", "--phase", "hast", "--checkpoint", "latest"
    assert cli.result("evaluate", *latest, "--split", "train")["error"] == 0
    cli.output("report", *latest, "--output", tmp_path / "report.html")
    assert "(object 100)" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("config", "override", "message"),
    [
        ("hacan_hast", "seed=0", "do not go together"),
        ("transformer", "model.encoder=hacan", "do not go together"),
        ("transformer", "model.decoder=generative", "Set model.decoder=embedded"),
        ("transformer", "data.glove=vectors.txt", "has embeddings of its own"),
        ("transformer", "data.caption_length=40", "64 positions, which cannot hold"),
    ],
)
def test_settings_that_cannot_work_are_refused(
    cli, source, model_dir, tmp_path, config, override, message
):
    assert message in cli.error(*training(tmp_path, source, model_dir, override, config=config))
    assert not (tmp_path / "run.json").exists()


def test_other_weights_in_a_runs_copy_are_refused(cli, run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    write_bert(copy / "pretrained_model", seed=1)
    assert "damaged, or not the run's" in cli.error("evaluate", "--workdir", copy)
