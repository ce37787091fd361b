import io
import itertools
import json

import jax
import numpy as np
import pytest

import hast_jax
from hast_jax.errors import UserError
from hast_jax.evaluation.predictor import Predictor
from tests.reference import encoders
from tests.reference.layers import linear, softmax
from tests.samples import WIDTH, WORDS, regions_of, write_run


@pytest.fixture(scope="module")
def data(source_dir):
    return json.loads((source_dir / "visdial_1.0_train.json").read_text())["data"]


@pytest.fixture(scope="module")
def hacan(sample, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hacan")
    write_run(folder, sample, "hacan_hast")
    return hast_jax.load(folder)


@pytest.mark.parametrize(
    ("config", "changes"),
    [
        ("hacan_hast", {}),
        ("late_fusion", {}),
        ("synergistic", {}),
        ("synergistic_generative", {}),
        ("hciae_hast", {"reranker": True, "rerank_design": "repeats"}),
        ("hciae_hast", {"hears_answers": False}),
    ],
)
def test_scores_equal_those_of_evaluate(sample, data, tmp_path, config, changes):
    write_run(tmp_path, sample, config, **changes)
    model = hast_jax.load(tmp_path)
    expected = Predictor(model.run.model, sample.split, 4).scores(model.run.params)[-1]
    for index, (dialog, rows) in enumerate(zip(data["dialogs"][:2], expected, strict=False)):
        lists = sample.split.dialog(index).options
        talk = model.conversation(image_id=dialog["image_id"])
        for turn, row, own in zip(dialog["dialog"], rows, lists, strict=False):
            question = data["questions"][turn["question"]]
            options = [data["answers"][option] for option in own if option >= 0]
            np.testing.assert_allclose(
                talk.scores(question, options), row[: len(options)], atol=1e-4
            )
            talk.ask(question.upper() + " ?")
            talk.correct(len(talk.history), data["answers"][turn["answer"]])


def test_it_answers_from_the_training_answers_and_keeps_their_vectors(hacan, data, monkeypatch):
    said = {
        " ".join(data["answers"][t["answer"]].split()) for d in data["dialogs"] for t in d["dialog"]
    }
    talk = hacan.conversation(features=regions_of(30), caption="a dog")
    expected = talk.rank("is it red", sorted(said))[:3]
    answers = talk.ask("is it red", top=3)
    assert [answer.text for answer in answers] == [answer.text for answer in expected]
    np.testing.assert_allclose([a[1:] for a in answers], [a[1:] for a in expected], atol=1e-5)
    assert talk.history == [("is it red", expected[0].text)]

    monkeypatch.delattr("hast_jax.api.answer_pool.AnswerEncoder")
    np.testing.assert_array_equal(
        hast_jax.load(hacan.run.path).answers.vectors, hacan.answers.vectors
    )


def test_no_turn_after_the_first_compiles(hacan):
    talk, compiled = hacan.conversation(image_id=31), []
    talk.ask("is it big")

    def note(event, duration_secs, **_):
        compiled.extend([event] * ("/jax/core/compile/" in event))

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        for question in ["", "zebra \U0001f993 <pad>", "dog cat " * 99_999, *["is it red"] * 28]:
            assert 0 < talk.ask(question)[0].probability <= 1
        assert compiled == []
        assert 0 < talk.ask("is this round 33")[0].probability <= 1
        assert compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


def test_attention_is_the_literal_one(sample, data, tmp_path):
    literal = write_run(tmp_path, sample, "hacan_hast", co_attention=False)
    dialog, weights = data["dialogs"][0], literal.params["encoder"]["blocks_0"]
    first, second = (
        [data[f"{k}s"][t[k]] for k in ("question", "answer")] for t in dialog["dialog"][:2]
    )
    maps = hast_jax.load(tmp_path).conversation(image_id=30, history=[first]).attention(second[0])
    regions, rows, words, _ = list(encoders._rounds(literal.params, sample.dialogs[0], np))[1]

    def attention(name, items, guide=0):
        return softmax(
            np.tanh(linear(weights[name]["key"], items) + guide) @ weights[name]["score"]
        )

    by_word = attention("fca_question", words)
    guide = linear(weights["fca_image"]["guide"], by_word @ words)
    assert [word for word, _ in maps.words] == f"{second[0]} ?".split()[:5]
    np.testing.assert_allclose([weight for _, weight in maps.words], by_word, atol=1e-5)
    np.testing.assert_allclose(maps.history, attention("fca_history", rows), atol=1e-5)
    np.testing.assert_allclose(maps.regions, attention("fca_image", regions, guide), atol=1e-5)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ({}, "needs one of"),
        ({"image": "photo.jpg"}, "features that `extract` did not make"),
        ({"image_id": 999}, "Image 999 has no dialog"),
        ({"features": np.ones((2, WIDTH + 1))}, "are 6 wide, but the run's are 5 wide"),
        ({"features": np.full((2, WIDTH), np.nan)}, "is nan"),
    ],
)
def test_an_image_that_does_not_fit_is_refused(hacan, image, message):
    with pytest.raises(UserError, match=message):
        hacan.conversation(**image)


def test_chat_answers_each_line_and_takes_corrections(cli, hacan, monkeypatch):
    lines = "is it a zebra\n\n/correct 9: x\n/correct 1: big dog\nis it red\n/quit\nnever asked\n"
    monkeypatch.setattr("sys.stdin", io.StringIO(lines))
    output = cli.output("chat", "--workdir", hacan.run.path, "--image_id", 60, "--top", 1)
    first = hacan.conversation(image_id=60).ask("is it a zebra")[0]
    second = hacan.conversation(image_id=60, history=[("is it a zebra", "big dog")]).ask(
        "is it red"
    )[0]
    assert output.splitlines() == [
        "Q1: is it a zebra",
        f"  {first.probability:6.1%}  {first.text}",
        "1: is it a zebra | big dog",
        "Q2: is it red",
        f"  {second.probability:6.1%}  {second.text}",
    ]
    assert "Unknown words: zebra" in cli.messages
    assert "There is no round 9" in cli.messages


@pytest.mark.parametrize("config", ["hacan_hast", "synergistic_generative"])
def test_an_answers_score_depends_neither_on_the_others_nor_on_earlier_turns(
    sample, tmp_path, config
):
    """Answers are encoded 128 at a time, and their vectors are kept."""
    write_run(tmp_path, sample, config, reranker=False)
    answers = sorted(map(" ".join, itertools.product(WORDS[:7], repeat=3)))
    talk, other = (hast_jax.load(tmp_path).conversation(image_id=31) for _ in range(2))
    in_parts = [other.scores("is it big", answers[at : at + 49]) for at in range(0, 343, 49)]
    talk.scores("is it red", answers[100:110])
    expected = np.concatenate(in_parts)
    np.testing.assert_allclose(talk.scores("is it big", answers), expected, atol=1e-4)
