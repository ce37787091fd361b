import html.parser
import json

import numpy as np
import pytest
from PIL import Image

from hast_jax.recipes.registry import TASKS
from hast_jax.report.breakdown import MARGINS, cumulative_loss, question_type
from hast_jax.tfds_builders.visdial_files import Dialog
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
    assert "Training loss" in Page(run / "r.html").text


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
        ("island or mainland", False, "other"),
        ("Is it the one on the left?", True, "place"),
        ("is it a person?", True, "category"),
    ],
)
def test_question_types(text, games, expected):
    assert question_type(text, TASKS["guesswhat" if games else "visdial"]) == expected
