"""The `vlm` recipe through the commands, on a tiny model with random weights."""

import io
import json
import pickle
import re
import shutil

import cloudpickle
import huggingface_hub
import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import hast_jax
from hast_jax.core.files import read_json
from hast_jax.main import main
from hast_jax.pretrained.chat_model import ChatModel
from tests.api.test_pretrained_models import edited, spelt
from tests.command_line import result_of, start
from tests.extraction.test_extract_backbones import random_photo
from tests.reference.language import LiteralLanguageModel
from tests.report.test_report import Page
from tests.samples import as_text, write_json
from tests.tiny_llama import DEPTH, HEAD_WIDTH, HEADS, KEY_HEADS, TEMPLATE, prompt_ids, write_llama

PHOTOS = range(14)
COLOURS = ["red", "blue", "green", "pink", "white", "tan", "yellow"]
FITTING = "batch_size=2", "supervised.learning_rate=0.01", "data.val_limit=1", "adam_beta2=0.95"


def photo_of(seed):
    return random_photo(seed, (30, 20))


def flags(*overrides):
    return [f"--config.{own}" for own in overrides]


def training(workdir, source, model, *overrides):
    keys = flags(f"data.source_dir={source}", f"model.pretrained={model}", *overrides)
    return ["--config", "vlm:small", "--workdir", workdir, *keys]


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)


@pytest.fixture(scope="module")
def model_dir(tmp_path_factory):
    return write_llama(tmp_path_factory.mktemp("models") / "tiny", sees=True, width=64)


@pytest.fixture(scope="module")
def album(model_dir, tmp_path_factory):
    """Its 14 dialogs have the same caption and questions, so only a photo tells their answers."""
    folder = tmp_path_factory.mktemp("album")
    dialogs = []
    for n in PHOTOS:
        photo_of(n).save(folder / f"{n}.png")
        turns = [("colour", COLOURS[n % 7], COLOURS), ("big", ("no", "yes")[n // 7], ["no", "yes"])]
        rounds = [
            {"question": q, "answer": a, "answer_options": all_, "gt_index": all_.index(a)}
            for q, a, all_ in turns
        ]
        dialogs.append(json.dumps({"image_id": n, "caption": "a toy", "dialog": rounds}))
    for split in ("train", "val"):
        (folder / f"dialogs_{split}.jsonl").write_text("\n".join(dialogs))
    output = folder / "features.h5"
    extracting = "extract", "--model", model_dir, "--images", folder, "--output", output
    assert main(list(map(str, extracting))) == 0
    return folder


@pytest.fixture(scope="module")
def run(album, model_dir, tmp_path_factory):
    """The folder that its model came from is gone."""
    workdir, gone = tmp_path_factory.mktemp("run"), tmp_path_factory.mktemp("gone") / "tiny"
    recipe = *FITTING, "supervised.epochs=40"
    shutil.copytree(model_dir, gone)
    assert main(list(map(str, training(workdir, album, gone, *recipe)))) == 0
    shutil.rmtree(gone)
    return workdir


def with_adapters(model_dir, adapters, folder):
    """Writes the model with each adapter added to the published tensors that it stands beside."""
    tensors = load_file(shutil.copytree(model_dir, folder) / "model.safetensors")
    names = {
        "attended": "self_attn.o",
        "widen": "mlp.gate",
        "gated": "mlp.up",
        "narrow": "mlp.down",
    }
    for layer in range(DEPTH):
        changes = {key: (own["down"][layer] @ own["up"][layer]).T for key, own in adapters.items()}
        joined = np.split(changes["projections"], HEAD_WIDTH * np.cumsum([HEADS, KEY_HEADS]))
        pairs = [*zip(("self_attn.q", "self_attn.k", "self_attn.v"), joined, strict=True)]
        for name, change in pairs + [(name, changes[key]) for key, name in names.items()]:
            key = f"model.text_model.layers.{layer}.{name}_proj.weight"
            tensors[key] = np.ascontiguousarray(tensors[key].astype(np.float32) + change)
    save_file(tensors, folder / "model.safetensors")
    return folder


def test_a_tiny_model_learns_14_dialogs_from_their_photos(run):
    options = {"checkpoint": "latest", "split": "train"}
    assert hast_jax.evaluate(run, **options)["mrr"] == 1
    # Any answers that ignore the photo are right in at most 1 of 7 first rounds.
    assert hast_jax.evaluate(run, withhold="image", **options)["r@1"] <= (1 / 7 + 1) / 2
    assert json.loads((run / "evaluation/val_first_1/metrics.json").read_text())["dialogs"] == 1


def test_a_tiny_model_overfits_the_real_dialogs_that_have_photos(cli, real_data, tmp_path):
    ids, dialogs = {int(path.stem[-12:]) for path in real_data.glob("images/*")}, []
    for path in sorted(real_data.glob("visdial_mini/*.zip")):
        content = read_json(path)
        content["data"]["dialogs"] = [d for d in content["data"]["dialogs"] if d["image_id"] in ids]
        dialogs += as_text(content, options=True)
    for split in ("train", "val"):
        (tmp_path / f"dialogs_{split}.jsonl").write_text("\n".join(map(json.dumps, dialogs)))
    texts = [turn[key] for d in dialogs for turn in d["dialog"] for key in ("question", "answer")]
    words = {word for text in texts for word in re.findall(" ?[A-Za-z]{2,}", text.capitalize())}
    model = write_llama(tmp_path / "tiny", sees=True, width=64, words=sorted(words))
    photos = "--images", real_data / "images"
    cli.result("extract", "--model", model, *photos, "--output", tmp_path / "features.h5")
    recipe = *FITTING, "supervised.epochs=60", "model.lora_rank=32"
    cli.result(*training(tmp_path / "run", tmp_path, model, *recipe))
    metrics = hast_jax.evaluate(tmp_path / "run", checkpoint="latest")
    assert metrics["dialogs"] == 14 and metrics["mrr"] > 0.95


def test_the_loss_is_that_of_each_round_read_alone(source_dir, model_dir, tmp_path):
    keys = f"data.source_dir={source_dir}", f"model.pretrained={model_dir}", "data.features=none"
    experiment = hast_jax.Experiment("vlm", overrides=flags(*keys, "data.train_limit=4"))
    params, rng = experiment.initial_params(), np.random.default_rng(0)
    assert list(params) == ["adapters"]
    assert not any(own["up"].any() for own in params["adapters"].values())
    params = jax.tree.map(lambda own: np.float32(rng.normal(0, 0.2, own.shape)), params)
    literal = LiteralLanguageModel(with_adapters(model_dir, params["adapters"], tmp_path / "m"))
    data, losses = json.loads((source_dir / "visdial_1.0_train.json").read_text())["data"], []
    for dialog in data["dialogs"][:4]:
        turns = []
        for turn in dialog["dialog"]:
            caption = "" if turns else f"{dialog['caption'].capitalize()}. "
            turns.append(f"{caption}{data['questions'][turn['question']].capitalize()}?")
            answer = data["answers"][turn["answer"]].capitalize() + "."
            losses.append(-literal.likelihood(prompt_ids(turns), answer.encode()))
            turns.append(answer)
    [batch] = experiment.batches()
    loss = jax.jit(experiment.loss)(params, batch, jax.random.key(0))
    assert loss == pytest.approx(np.mean(losses), rel=1e-5)

    layout = experiment.phase.layout(experiment.model)  # Workers get it by pickling.
    copy = pickle.loads(cloudpickle.dumps(layout)).chat_format
    assert list(copy.prompt(["red?"])) == prompt_ids(["red?"])


def test_an_export_chats_as_the_model_with_its_adapters_added(
    cli, run, album, model_dir, tmp_path, monkeypatch
):
    hast_jax.export(run, export := tmp_path / "export", checkpoint="latest")
    model = hast_jax.load(export)
    folder = with_adapters(model_dir, model.run.params["adapters"], tmp_path / "m")
    literal, prompt = LiteralLanguageModel(folder, photo_of(3)), prompt_ids(["Colour?"], sees=True)
    expected = [literal.likelihood(prompt, own) for own in (b"Red.", b"Pink.")]
    scores = model.conversation(photo_of(3)).scores("colour", ["red", "pink"])
    np.testing.assert_allclose(scores, expected, rtol=5e-3, atol=5e-3)  # Tokens are 16-bit.
    monkeypatch.setattr("sys.stdin", io.StringIO("Colour?\n"))
    said = cli.output("chat", "--workdir", export, "--image", album / "3.png")
    assert said == f"Q1: Colour?\n  {spelt(literal.greedy(prompt, 256))}\n"


def test_two_devices_in_wide_steps_train_and_rank_as_one_does(cli, album, model_dir, tmp_path):
    recipe = "data.val_limit=3", "model.precision=float32", "batch_size=3"
    wide = training(tmp_path / "two", album, model_dir, *recipe, "model.step_shape=wide")
    two = result_of(start(*wide, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2"))
    assert two == cli.result(*training(tmp_path / "one", album, model_dir, *recipe))
    talks = (hast_jax.load(tmp_path / own).conversation(image_id=1) for own in ("one", "two"))
    np.testing.assert_allclose(*(talk.scores("Colour?", COLOURS) for talk in talks), rtol=1e-4)


def test_the_report_of_a_run_has_its_scores(cli, run, tmp_path):
    asked = "--workdir", run, "--output", tmp_path / "r.html", "--checkpoint", "latest"
    result = cli.result("report", *asked)
    assert (result["metrics"]["mrr"], result["metrics"]["dialogs"]) == (1, 14)
    assert "tiny, fine-tuned with LoRA" in Page(tmp_path / "r.html").text


def test_a_run_resumes_to_the_same_weights(cli, album, model_dir, tmp_path):
    recipe = "data.val_limit=1", "supervised.epochs=2", "accumulation_steps=2"
    cli.result(*training(tmp_path / "whole", album, model_dir, *recipe))
    for steps in (3, 0):
        cli.result(*training(tmp_path / "parts", album, model_dir, *recipe, f"max_steps={steps}"))
    whole, parts = (hast_jax.load(tmp_path / n, checkpoint="latest") for n in ("whole", "parts"))
    jax.tree.map(np.testing.assert_array_equal, whole.run.params, parts.run.params)
    assert all(own["up"].any() for own in whole.run.params["adapters"].values())


def test_an_earlier_attempts_model_leaves_nothing_to_misread(model_dir, tmp_path):
    (kept := tmp_path / "kept").mkdir()
    (kept / "chat_template.jinja").write_text("of another model")
    folder = shutil.copytree(model_dir, tmp_path / "model")
    edited(folder, "tokenizer_config.json", chat_template=None)
    write_json(folder / "chat_template.json", {"chat_template": TEMPLATE})
    published = ChatModel.find(str(folder))
    published.keep_in(kept)
    assert ChatModel.kept_in(kept, published.digest).template() == TEMPLATE


def test_what_does_not_suit_the_recipe_is_refused(cli, run, album, source_dir, model_dir, tmp_path):
    def refusal(*overrides, source=album, model=model_dir):
        return cli.error(*training(tmp_path / "run", source, model, *overrides))

    assert "Make them with `extract --model" in refusal(source=source_dir)
    preparing = flags(f"data.source_dir={source_dir}", f"model.pretrained={model_dir}")
    assert "its own image tokens" in cli.error("prepare", "--config", "vlm", *preparing)
    assert "Set data.features=none" in refusal(model=write_llama(tmp_path / "blind"))
    other = write_llama(tmp_path / "other", sees=True, width=64)
    tensors = load_file(other / "model.safetensors")
    tensors["model.connector.modality_projection.proj.weight"][0] = 0
    save_file(tensors, other / "model.safetensors")
    assert "reads only its own image tokens" in refusal(model=other)
    assert "work with no others" in refusal("model.encoder=transformer")
    assert "has no re-ranker" in refusal("model.reranker=True")
    assert "HAST does not work" in refusal("hast.epochs=1")
    assert "no beam search" in cli.error("generate", "--workdir", run)
    assert "Drop --top" in cli.error("chat", "--workdir", run, "--image_id", 1, "--top", 2)
    extracting = "extract", "--images", album, "--output", tmp_path / "f.h5", "--model"
    assert "goes without --backbone" in cli.error(*extracting, other, "--backbone", "vgg16")
    assert "sees no images" in cli.error(*extracting, tmp_path / "blind")
    assert not (tmp_path / "run").exists()
