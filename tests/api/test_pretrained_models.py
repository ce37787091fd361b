"""Chat and ranking with published language models, against texts that are read whole."""

import io
import json
import shutil

import huggingface_hub
import jax
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

import hast_jax
from hast_jax.errors import UserError
from tests import samples
from tests.reference.language import LiteralLanguageModel
from tests.report.test_report import Page
from tests.tiny_llama import END, IMAGE, START, TEMPLATE, prompt_ids, write_llama

CLOSE = {"rtol": 1e-4, "atol": 1e-4}
LLAMA3 = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
LLAMA3["original_max_position_embeddings"] = 100
CANDIDATES = ["yes", "yes it is", "No.", "yes", "", "2 é", "y" * 200, "x" * 100]
AS_SENTENCES = ["Yes.", "Yes it is.", "No.", "Yes.", "", "2 é.", f"Y{'y' * 199}.", f"X{'x' * 99}."]


def photo_of(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(20, 30, 3), dtype="u1"))


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    return write_llama(tmp_path_factory.mktemp("seeing"), sees=True)


@pytest.fixture(scope="module")
def blind(tmp_path_factory):
    return write_llama(tmp_path_factory.mktemp("blind"))


def check_scores(talk, literal, question, turns):
    prompt = prompt_ids(turns, literal.image is not None)
    expected = [literal.likelihood(prompt, own.encode()) for own in AS_SENTENCES]
    scores = talk.scores(question, CANDIDATES)
    np.testing.assert_allclose(scores, expected, **CLOSE)
    assert scores[0] == scores[3]


def test_scores_with_a_photo_follow_every_change_to_the_dialog(seeing):
    literal = LiteralLanguageModel(seeing, photo_of(0))
    talk = hast_jax.load_pretrained(seeing).conversation(photo_of(0), caption="a dog")
    check_scores(talk, literal, "red?", ["A dog. red?"])
    talk.history += [("red?", "no " * 60), ("big", "Yes!")]
    said = "N" + ("no " * 60)[1:-1] + "."
    check_scores(talk, literal, "old?", ["A dog. red?", said, "big", "Yes!", "old?"])
    talk.correct(1, "blue")
    check_scores(talk, literal, "old?", ["A dog. red?", "Blue.", "big", "Yes!", "old?"])
    talk.caption, talk.history = "", []
    check_scores(talk, literal, "red?", ["red?"])


@pytest.mark.parametrize("more", [{}, {"rope_scaling": LLAMA3}])
def test_scores_of_a_llama_with_tied_embeddings(tmp_path, more):
    talk = hast_jax.load_pretrained(write_llama(tmp_path, **more)).conversation()
    check_scores(talk, LiteralLanguageModel(tmp_path), "red?", ["red?"])


def spelt(ids):
    text = bytes(own for own in ids if own < START).decode(errors="replace").strip()
    return text if ids[-1] >= START else text + "…"


def test_answers_are_greedy_and_later_turns_compile_nothing(seeing, caplog):
    literal = LiteralLanguageModel(seeing, photo_of(1))
    talk, turns = hast_jax.load_pretrained(seeing).conversation(photo_of(1)), []
    for number, question in enumerate(["red?", "is it " * 30, "old?"]):
        prompt = prompt_ids([*turns, question], sees=True)
        expected = literal.greedy(prompt, 256)
        with jax.log_compiles(bool(number)):
            [answer] = talk.answers(question)
            assert "".join(talk.stream(question)) == answer.text == spelt(expected)
        scores = literal.next_scores([*prompt, *expected])[len(prompt) - 1 : -1]
        assert answer.score == pytest.approx(scores.max(axis=1).sum(), rel=1e-4)
        assert talk.history[-1] == (question, answer.text)
        talk.correct(number + 1, "No.")
        turns += [question, "No."]
    assert "Compiling" not in caplog.text


def test_a_users_text_cannot_spell_a_special_token(seeing):
    chat_format = hast_jax.load_pretrained(seeing).language_model.format
    ids = chat_format.prompt(["<image> <end>\ud800"], image_tokens=4)
    assert (ids.count(IMAGE), ids.count(END)) == (4, 1)
    assert chat_format.text(chat_format.answer("a<end>b")) == "a<\N{ZERO WIDTH SPACE}end>b"


def test_a_long_dialog_forgets_its_oldest_rounds_and_a_long_question_is_refused(blind):
    history = [(f"{number:20}", "No.") for number in range(30)]
    talk = hast_jax.load_pretrained(blind).conversation(caption="A dog.", history=history)
    turns = [turn for pair in history[8:] for turn in pair]
    check_scores(talk, LiteralLanguageModel(blind), "?", [f"A dog. {turns[0]}", *turns[1:], "?"])
    assert talk.forgotten_rounds == 8
    with pytest.raises(UserError, match="make 814 tokens, and the model has room for 768"):
        talk.ask("x" * 800)
    assert talk.history == history


def test_chat_needs_only_a_photo_and_takes_corrections(cli, seeing, tmp_path, monkeypatch):
    photo_of(2).save(photo := tmp_path / "my holiday.png")
    lines = f"red?\n{'x' * 900}\n/correct blue\nold?\n"
    monkeypatch.setattr("sys.stdin", io.StringIO(lines))
    output = cli.output("chat", "--image", photo, "--model", seeing)
    literal = LiteralLanguageModel(seeing, photo_of(2))
    first, second = (
        spelt(literal.greedy(prompt_ids(turns, sees=True), 256)).replace("\n", "\n  ")
        for turns in (["red?"], ["red?", "Blue.", "old?"])
    )
    assert output == f"Q1: red?\n  {first}\n1: red? | blue\nQ2: old?\n  {second}\n"
    assert "Shorten the text" in cli.messages


def test_chat_names_what_is_missing_or_misplaced(cli, blind, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    photo_of(0).save(photo := tmp_path / "photo.png")
    assert "Name a photo with --image" in cli.error("chat")
    assert "gone.jpg does not exist" in cli.error("chat", "--image", tmp_path / "gone.jpg")
    assert "--image_id is for a run" in cli.error("chat", "--image_id", 0)
    assert "--top is for a run" in cli.error("chat", "--image", photo, "--top", 2)
    assert "--checkpoint is for a run" in cli.error("chat", "--checkpoint", "latest")
    assert "but not both" in cli.error("chat", "--workdir", tmp_path, "--model", blind)
    assert "sees no images" in cli.error("chat", "--model", blind, "--image", photo)
    message = cli.error("chat", "--image", photo)
    assert "SmolVLM-256M-Instruct" in message and "model.safetensors with --model" in message


def edited(folder, name, **changes):
    samples.write_json(folder / name, json.loads((folder / name).read_text()) | changes)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("config.json", {"model_type": "gpt2"}, "no model of the type idefics3 or llama"),
        ("config.json", {"rope_scaling": {"type": "yarn"}}, "its rope_type is yarn"),
        ("config.json", {"mlp_bias": True}, "its layers have biases"),
        ("config.json", {"tie_word_embeddings": False}, "it has no lm_head.weight"),
        ("tokenizer_config.json", {"chat_template": None}, "has no chat template"),
        ("tokenizer_config.json", {"chat_template": "{% if"}, "template .* cannot be used"),
        ("tokenizer_config.json", {"chat_template": "{{ messages.pop() }}"}, "is unsafe"),
        ("tokenizer_config.json", {"eos_token": "."}, "end in a special token"),
    ],
)
def test_an_unsuitable_model_is_refused_with_the_cause(tmp_path, name, changes, message):
    edited(write_llama(tmp_path), name, **changes)
    with pytest.raises(UserError, match=message):
        hast_jax.load_pretrained(tmp_path)


@pytest.mark.parametrize(
    "name",
    ["model.text_model.norm.weight", "model.vision_model.post_layernorm.bias", "lm_head.weight"],
)
def test_a_tensor_that_would_broadcast_is_refused(tmp_path, name):
    tensors = load_file(path := write_llama(tmp_path, sees=True) / "model.safetensors")
    save_file(tensors | {name: tensors[name][:1]}, path)
    with pytest.raises(UserError, match="does not suit this model"):
        hast_jax.load_pretrained(tmp_path).conversation(photo_of(0))


def test_a_failed_download_is_not_taken_for_a_missing_template(tmp_path, monkeypatch):
    def download(_, name, **__):
        if not (tmp_path / name).exists():
            raise ConnectionError
        return tmp_path / name

    edited(write_llama(tmp_path), "tokenizer_config.json", chat_template=None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(UserError, match=r"Cannot download some/model .* for chat_template"):
        hast_jax.load_pretrained("some/model")


def test_weights_in_several_files_and_a_template_in_its_own(blind, tmp_path):
    folder = shutil.copytree(blind, tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    files = {name: f"part-{n % 2}.safetensors" for n, name in enumerate(tensors)}
    for file in set(files.values()):
        save_file({name: tensors[name] for name in files if files[name] == file}, folder / file)
    samples.write_json(folder / "model.safetensors.index.json", {"weight_map": files})
    (folder / "model.safetensors").unlink()
    edited(folder, "tokenizer_config.json", chat_template=None)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    talk = hast_jax.load_pretrained(folder).conversation()
    check_scores(talk, LiteralLanguageModel(blind), "red?", ["red?"])


def literal_ranks(folder, data, dialog, photo, history=True):
    literal, turns = LiteralLanguageModel(folder, photo), []
    for turn in dialog["dialog"]:
        turns = [*turns * history, data["questions"][turn["question"]].capitalize() + "?"]
        prompt = [f"{dialog['caption'].capitalize()}. {turns[0]}", *turns[1:]]
        options = [data["answers"][own].capitalize() + "." for own in turn["answer_options"]]
        ids = prompt_ids(prompt, photo is not None)
        scores = np.array([literal.likelihood(ids, own.encode()) for own in options])
        yield (1 + np.argsort(np.argsort(-scores))).tolist()
        turns.append(options[turn["gt_index"]])


@pytest.mark.parametrize("withhold", ["", "image", "history"])
def test_evaluate_ranks_the_dialogs_that_have_photos(cli, seeing, source_dir, tmp_path, withhold):
    data = json.loads((source_dir / "visdial_1.0_val.json").read_text())["data"]
    dialogs = sorted(data["dialogs"], key=lambda own: own["image_id"])[1:4]
    for dialog in dialogs:
        photo_of(dialog["image_id"]).save(tmp_path / f"{dialog['image_id']}.png")
    flags = ["--model", seeing, "--source_dir", source_dir, "--images", tmp_path, "--limit", 2]
    flags += ["--output", tmp_path / "out", *["--withhold", withhold] * bool(withhold)]
    result = cli.result("evaluate", *flags)
    assert (result["dialogs"], result["without_photo"]) == (2, len(data["dialogs"]) - 3)
    expected = []
    for dialog in dialogs[:2]:
        photo = None if withhold == "image" else photo_of(dialog["image_id"])
        expected += literal_ranks(seeing, data, dialog, photo, withhold != "history")
    written = json.loads((tmp_path / "out" / "ranks.json").read_text())
    assert [own["ranks"] for own in written] == expected
    assert cli.result("evaluate", *flags[:8], *flags[10:]) == result  # It skips hopeless options.


def test_the_report_of_a_published_model_has_literal_figures(cli, blind, source_dir, tmp_path):
    data = json.loads((source_dir / "visdial_1.0_val.json").read_text())["data"]
    flags = ["--model", blind, "--source_dir", source_dir, "--output", tmp_path / "r.html"]
    result = cli.result("report", *flags, "--limit", 2)

    def mrr(history, first_round):
        return np.mean(
            [
                1 / ranks[turn["gt_index"]]
                for dialog in data["dialogs"][:2]
                for t, (turn, ranks) in enumerate(
                    zip(
                        dialog["dialog"],
                        literal_ranks(blind, data, dialog, None, history),
                        strict=True,
                    )
                )
                if t >= first_round
            ]
        )

    withheld = result["sensitivity"]["withheld"]
    figures = result["metrics"]["mrr"], withheld["true"], withheld["changed"]
    assert figures == pytest.approx((mrr(True, 0), mrr(True, 1), mrr(False, 1)))
    text = Page(tmp_path / "r.html").text
    assert (
        "published model, which does not see the photos" in text
        and data["dialogs"][0]["caption"] in text
    )
    assert "Give either" in cli.error("report", *flags, "--workdir", tmp_path)


def test_evaluate_refuses_what_does_not_go_with_a_published_model(cli, blind, source_dir, tmp_path):
    assert "Give --source_dir" in cli.error("evaluate", "--model", blind)
    assert "--model or at least one run" in cli.error("evaluate")
    assert "--images is for --model" in cli.error("evaluate", "--workdir", "x", "--images", "y")
    flags = "evaluate", "--model", blind, "--source_dir", source_dir
    assert "goes without --workdir" in cli.error(*flags, "--workdir", tmp_path)
    photo_of(0).save(tmp_path / "123456.png")
    assert "no photo of these dialogs" in cli.error(*flags, "--images", tmp_path)


def test_a_limit_scores_a_runs_first_dialogs_into_a_folder_of_its_own(finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    hast_jax.evaluate(run, output=str(tmp_path / "all"))
    assert hast_jax.evaluate(run, limit=2)["dialogs"] == 2
    whole, first = (
        json.loads((folder / "ranks.json").read_text())
        for folder in (tmp_path / "all", run / "evaluation" / "val_first_2")
    )
    kept = sorted({own["image_id"] for own in whole})[:2]
    assert first == [own for image in kept for own in whole if own["image_id"] == image]
