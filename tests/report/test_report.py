import gzip
import html.parser
import json
import re
from itertools import product

import numpy as np
import pytest
from PIL import Image

from hast_jax.data.synthetic import scenes
from hast_jax.recipes.registry import TASKS
from hast_jax.report.breakdown import MARGINS, cumulative_loss, question_type
from hast_jax.report.findings import findings
from hast_jax.runs.trained_run import TrainedRun
from hast_jax.tasks.guesswhat.categories import category_name
from hast_jax.tfds_builders.dialogs import Dialog
from hast_jax.tfds_builders.layouts.opening import open_features
from tests.command_line import training
from tests.game_samples import FLAGS, write_games
from tests.reference.training import rank
from tests.samples import dialog_file, write_features, write_json, write_run

ATTACK = '<script>alert("x")</script> &amp; {{ 7 * 7 }}'


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, text):
        self.text += text


def report(cli, folder, *flags):
    return cli.result("report", "--workdir", folder, "--output", folder / "r.html", *flags)


def test_the_figures_equal_literal_ones(cli, sample, tmp_path):
    def louder_history(params):
        params["encoder"]["fusion"]["kernel"][8:16] *= 10

    literal = write_run(tmp_path, sample, "hciae_hast", louder_history)
    result = report(cli, tmp_path, "--split", "train")

    def reciprocal_ranks(dialog):
        return [
            1 / rank(s, turn.target)
            for s, turn in zip(literal.scores(dialog), dialog.rounds, strict=True)
        ]

    withheld, tampered = [], []
    for dialog in sample.dialogs:
        true = reciprocal_ranks(dialog)
        for t, (turn, scores) in enumerate(zip(dialog.rounds, literal.scores(dialog), strict=True)):
            if t:
                withheld.append(reciprocal_ranks(dialog._replace(rounds=[turn]))[0] - true[t])
            wrong = next(i for i in np.argsort(-scores) if i != turn.target)
            rounds = list(dialog.rounds)
            rounds[t] = turn._replace(answer=turn.options[wrong])
            tampered += list(
                np.subtract(reciprocal_ranks(dialog._replace(rounds=rounds)), true)[t + 1 :]
            )
    for kind, changes in (("withheld", withheld), ("tampered", tampered)):
        assert abs(np.mean(changes)) > 1e-4
        assert result["sensitivity"][kind]["difference"] == pytest.approx(np.mean(changes))
    second = [reciprocal_ranks(dialog)[1] for dialog in sample.dialogs if len(dialog.rounds) > 1]
    assert result["by"]["round"]["2"]["mrr"] == pytest.approx(np.mean(second))


def test_a_blind_model_has_no_sensitivity_and_text_stays_text(cli, sample, source_copy, tmp_path):
    def deafen(params):
        params["encoder"]["history_fusion"]["kernel"] *= 0

    write_run(tmp_path / "run", sample, "late_fusion", deafen)
    content = json.loads((source_copy / "visdial_1.0_val.json").read_text())
    content["data"]["dialogs"][1]["caption"] = ATTACK
    content["data"]["answers"] = [f"{text} <b>" for text in content["data"]["answers"]]
    write_json(source_copy / "visdial_1.0_val.json", content)
    Image.new("RGB", (40, 30), "red").save(source_copy / "61.jpg")
    result = report(cli, tmp_path / "run", "--source_dir", source_copy, "--images", source_copy)
    assert [(r["difference"], r["interval"]) for r in result["sensitivity"].values()] == [
        (0, [0, 0])
    ] * 5
    page = Page(tmp_path / "run" / "r.html")
    assert ATTACK in page.text and " <b>" in page.text
    assert "script" not in page.tags
    assert [address[:15] for address in page.addresses] == ["data:,", *["data:image/jpeg"] * 2]


@pytest.mark.parametrize("name", ["COCO_train2014_30.jpg", "VisualDialog_test2018_60.jpg"])
def test_another_splits_photo_with_the_same_id_is_refused(cli, run_copy, source_copy, name):
    write_json(source_copy / "visdial_1.0_val.json", dialog_file([30, 60]))
    write_features(source_copy / "features_val.h5", [30, 60])
    Image.new("RGB", (4, 3)).save(source_copy / name)
    flags = "--source_dir", source_copy, "--images", source_copy, "--output", run_copy / "r.html"
    assert "not those of val" in cli.error("report", "--workdir", run_copy, *flags)


def test_two_stages_are_shown_before_and_after(cli, sample, tmp_path):
    write_run(tmp_path, sample, "synergistic_generative")
    result = report(cli, tmp_path)
    assert result["metrics"].items() <= cli.result("evaluate", "--workdir", tmp_path).items()
    assert result["easy_share"]["1"] > result["easy_share"]["0.25"]
    assert Page(tmp_path / "r.html").text.count("After re-ranking") == 8


def test_a_guesser_is_reported(cli, tmp_path):
    source, run = write_games(tmp_path / "games"), tmp_path / "run"
    flags = "hast.epochs=0", "max_steps=1", "batch_size=8"
    trained = cli.result(*training(run, source, *flags, config="guesswhat_hacan_hast"), FLAGS[-1])
    result = report(cli, run)
    assert result["by"]["round"] == {"2": {"count": 5, "error": trained["error"]}}
    assert result["sensitivity"]["withheld"]["true"] == trained["error"]
    text = Page(run / "r.html").text
    guess = json.loads((run / "evaluation" / "val" / "guesses.json").read_text())[0]
    assert "Training loss" in text and f"Game {guess['game_id']}, image " in text
    assert f"(object {guess['object_id']}) \N{CHECK MARK}" in text


def test_categories_have_the_names_that_real_games_give_them(real_data):
    lines = gzip.decompress((real_data / "guesswhat" / "guesswhat.train.jsonl.gz").read_bytes())
    objects = [own for line in lines.splitlines() for own in json.loads(line)["objects"]]
    names = {own["category_id"]: own["category"] for own in objects}
    assert len(names) > 30 and names == {number: category_name(number) for number in names}


@pytest.mark.parametrize(
    ("text", "expected"),
    [("is it big", True), ("how old is she", True), ("is it sunny", False), ("any hens", False)],
)
def test_pronouns(text, expected):
    assert bool(re.search(TASKS["visdial"].question_tags["with a pronoun"], text)) == expected


def test_a_change_seen_in_one_dialog_is_not_called_certain(cli, run_copy):
    result = report(cli, run_copy, "--limit", 1)
    assert {change["interval"] for change in result["sensitivity"].values()} == {None}
    assert "Too few dialogs" in Page(run_copy / "r.html").text
    result["sensitivity"]["withheld"]["difference"] = -0.25
    sentences = findings(TrainedRun.load(run_copy).task, result, chance=0.1)
    assert "Without the history, the MRR falls by 0.250, which may be chance." in sentences


def test_failures_ndcg_findings_and_overlaid_curves(cli, run_copy, finished_run, source_copy):
    relevance = [1, 0.5, *[0] * 11]
    dense = [{"image_id": 60, "round_id": 3, "gt_relevance": relevance}]
    flags = "--dense", write_json(source_copy / "rated.json", dense)
    result = report(cli, run_copy, *flags, "--failures", "--samples", 9, "--overlay", finished_run)
    assert result["by"]["round"]["3"]["ndcg"] == pytest.approx(result["metrics"]["ndcg"])
    rated = [kind for kind, row in result["by"]["question_type"].items() if "ndcg" in row]
    assert rated == ["other", "with a pronoun"]
    # Two of the 14 rounds have 3 options, and the others have 13.
    chance = (2 * (11 / 6) / 3 + 12 * sum(1 / n for n in range(1, 14)) / 13) / 14
    assert f"at random would have {chance:.3f}." in result["findings"][0]
    lines = (run_copy / "evaluation" / "val" / "predictions.jsonl").read_text().splitlines()
    failed = {own["image_id"] for own in map(json.loads, lines) if own["rank"] > 1}
    page = (run_copy / "r.html").read_text()
    assert set(map(int, re.findall(r"<h3>Image (\d+)", page))) == failed and "<mark" not in page
    assert set(re.findall(r'<g class="line(\d) run(\d)"', page)) == {*product("02", "01")}


def test_a_generated_scene_is_read_back_as_its_dialog_describes_it(tmp_path):
    scenes.write_split(tmp_path, "val", range(20))
    data = json.loads((tmp_path / "visdial_1.0_val.json").read_text())["data"]
    [file] = open_features([tmp_path / "features_val.h5"], tmp_path)
    for dialog, image in zip(data["dialogs"], file.images(slice(None)), strict=True):
        things, place = scenes.things_in(image.features), None
        for turn in dialog["dialog"]:
            question, answer = data["questions"][turn["question"]], data["answers"][turn["answer"]]
            named = [n for n, own in enumerate(scenes.PLACES) if own in f"{question} {answer}"]
            place = named[0] if named else place
            assert answer in scenes.PICKS or answer.split()[-1] in things[place].words


def test_the_loss_shares_of_a_worked_example():
    dialog = Dialog(0, *[None] * 3, np.array([1]), None, None)
    curves = cumulative_loss([dialog], np.array([[[-1.05, 1.0, 1.55, -np.inf]]]))
    for temperature, curve in curves.items():
        easy = 1 / (1 + np.exp(2.6 / temperature))
        assert np.interp([-3, -1, 0.5, 1], MARGINS, curve) == pytest.approx([0, easy, easy, 1])


@pytest.mark.parametrize(
    ("text", "games", "expected"),
    [
        ("What colour is the dog?", False, "colour"),
        ("isn't it sunny", False, "yes or no"),
        ("and how many cats", False, "number"),
        ("island or mainland", False, "this or that"),
        ("island", False, "other"),
        ("can you tell its color", False, "colour"),
        ("what's the dog's color", False, "colour"),
        ("is the photo in color", False, "yes or no"),
        ("can you tell if it is sunny", False, "yes or no"),
        ("can you tell the breed", False, "what"),
        ("can you tell about how old he is", False, "how"),
        ("do you know where they are", False, "where"),
        ("is it day or night", False, "this or that"),
        ("are there any cars or people", False, "yes or no"),
        ("Is it the one on the left?", True, "place"),
        ("is it a person?", True, "category"),
    ],
)
def test_question_types(text, games, expected):
    assert question_type(text, TASKS["guesswhat" if games else "visdial"]) == expected
