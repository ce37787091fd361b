"""Predictions, subsets, and result files that cover more or fewer dialogs than are given."""

import json
import os
import shutil

import numpy as np
import pytest

from tests.command_line import training
from tests.commands.test_compare import ranks_file
from tests.game_samples import FLAGS, game, write_games, write_lines
from tests.samples import IMAGE_IDS, dialog_file, write_json


def predictions(folder):
    return list(map(json.loads, (folder / "predictions.jsonl").read_text().splitlines()))


def test_predictions_spell_out_the_ranks_and_subsets_score_their_rounds(cli, run_copy, tmp_path):
    rounds = [{"image_id": 60, "round_id": 4}, {"image_id": 62, "round_id": 1}, {"image_id": 9}]
    hard, whole = write_json(tmp_path / "conv.json", rounds), tmp_path / "two.txt"
    whole.write_text("\ufeff61\r\n63\r\n")
    subsets = "--subset", f"hard={hard}", "--subset", whole
    result = cli.result("evaluate", "--workdir", run_copy, "--output", tmp_path, *subsets)
    data, lines = dialog_file(IMAGE_IDS["val"], 1)["data"], predictions(tmp_path)
    turns = [turn for dialog in data["dialogs"] for turn in dialog["dialog"]]
    records = json.loads((tmp_path / "ranks.json").read_text())
    for line, turn, record in zip(lines, turns, records, strict=True):
        best = np.argsort(record["ranks"])[:5].tolist()
        texts = [data["answers"][turn["answer_options"][own]] for own in best]
        scores = [own["score"] for own in line["top"]]
        assert [(own["index"], own["text"]) for own in line["top"]] == list(
            zip(best, texts, strict=True)
        )
        assert (line["prediction"], line["answer"]) == (texts[0], data["answers"][turn["answer"]])
        assert line["question"] == data["questions"][turn["question"]]
        assert line["rank"] == record["ranks"][turn["gt_index"]] and scores == sorted(scores)[::-1]
    rank = {(own["image_id"], own["round_id"]): own["rank"] for own in lines}
    assert result["subsets"]["hard"]["mrr"] == pytest.approx(
        (1 / rank[60, 4] + 1 / rank[62, 1]) / 2
    )
    two = [1 / own for (image_id, _), own in rank.items() if image_id in (61, 63)]
    assert result["subsets"]["two"]["mrr"] == pytest.approx(np.mean(two))
    dialogs = write_json(tmp_path / "val.json", {"data": data})
    scored = cli.result("score", "--dialogs", dialogs, "--ranks", tmp_path / "ranks.json", *subsets)
    assert scored["subsets"] == result["subsets"]


def test_files_are_scored_on_the_dialogs_that_they_have_in_common(cli, tmp_path):
    whole, part = dialog_file(range(3)), dialog_file(range(3))
    del part["data"]["dialogs"][0]
    files = [write_json(tmp_path / f"val_{n}.json", own) for n, own in enumerate((whole, part))]
    more, fewer = (
        ranks_file(tmp_path / "a.json", whole, 2),
        ranks_file(tmp_path / "b.json", part, 1),
    )
    rated = [{"image_id": own, "round_id": 1, "gt_relevance": [1] * 13} for own in (0, 1)]
    dense = "--dense", write_json(tmp_path / "dense.json", rated)
    result = cli.result("score", "--dialogs", files[1], "--ranks", more, *dense)
    assert (result["mrr"], result["rounds"], result["ranks_passed_over"]) == (0.5, 5, 4)
    assert (result["ndcg"], result["ndcg_rounds"], result["dense_passed_over"]) == (1, 1, 1)
    result = cli.result("score", "--dialogs", files[0], "--ranks", fewer)
    assert (result["mrr"], result["dialogs"], result["dialogs_without_ranks"]) == (1, 2, 1)
    result = cli.result("compare", "--dialogs", files[0], "--ranks", more, "--ranks", fewer)
    assert (result["mrr"]["difference"], result["dialogs"], result["rounds"]) == (0.5, 2, 5)

    strangers = write_json(tmp_path / "others.json", dialog_file([8, 9]))
    assert "no dialog in common" in cli.error("score", "--dialogs", strangers, "--ranks", more)
    (tmp_path / "evaluation" / "train").mkdir(parents=True)
    for name in ("train_ranks.json", "evaluation/train/ranks.json"):
        of_train = shutil.copy(more, tmp_path / name)
        assert "different splits" in cli.error("score", "--dialogs", files[1], "--ranks", of_train)
    np.save(scores := tmp_path / "scores.npy", np.ones((2, 1, 5)))
    message = cli.error("score", "--dialogs", files[0], "--ranks", scores)
    assert "is an array of scores, and a JSON rank file is needed" in message


def test_a_guesser_trained_on_successes_is_scored_on_failed_games(cli, tmp_path):
    source, run = write_games(tmp_path / "games"), tmp_path / "run"
    flags = "hast.epochs=0", "max_steps=1"
    cli.result(*training(run, source, *flags, config="guesswhat_hred_hast"), FLAGS[-1])
    games = [game(50 + n, status=("success", "failure")[n % 2]) for n in range(4)]
    write_lines(source / "guesswhat.test.jsonl", games)
    evaluate = "evaluate", "--workdir", run, "--split", "test"
    assert cli.result(*evaluate)["games"] == 2
    result = cli.result(*evaluate, "--statuses", "success,failure")
    lines = predictions(run / "evaluation" / "test_success_failure")
    assert result["games"] == len(lines) == 4
    assert result["error"] == np.mean([own["rank"] > 1 for own in lines])
    assert all(own["guess"] == own["objects"][0]["object_id"] for own in lines)


def test_a_run_without_its_data_names_the_flag(cli, run_copy, tmp_path):
    header = json.loads((run_copy / "run.json").read_text())
    for origin in header["data"].values():
        origin["source_dir"] = str(tmp_path / "their home")
    write_json(run_copy / "run.json", header)
    evaluate = "evaluate", "--workdir", run_copy, "--data_dir", tmp_path / "empty"
    assert "--source_dir" in cli.error(*evaluate)
    assert "needs image features that are 5 wide" in cli.error(*evaluate, "--features", "none")


def test_a_read_only_run_still_prints_its_metrics(cli, run_copy, monkeypatch):
    def refuse(**_):  # Permissions would not stop root, which CI may run as.
        raise PermissionError(13, os.strerror(13))

    expected = json.loads((run_copy / "evaluation" / "val" / "metrics.json").read_text())["mrr"]
    monkeypatch.setattr("tempfile.TemporaryFile", refuse)
    assert cli.result("evaluate", "--workdir", run_copy)["mrr"] == expected
    assert "results are only printed" in cli.messages
