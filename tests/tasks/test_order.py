"""No score depends on the order in which a file lists its options or its dialogs."""

import copy
import json
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hast_jax
from hast_jax.evaluation.overlap import Seen
from hast_jax.evaluation.scorecard import Scorecard
from hast_jax.runs.trained_run import DataChoice, TrainedRun
from hast_jax.tfds_builders.visdial_files import read_dialogs
from tests.command_line import training
from tests.game_samples import write_lines
from tests.samples import IMAGE_IDS, as_text, dialog_file, write_features, write_json, write_run
from tests.training.test_training import log_of

BLIND = "data.features=none", "model.encoder=late_fusion", "hast.epochs=0", "max_steps=1"


def with_ties(content):
    """A third of the answers become unknown words, and some become copies of others."""
    answers = content["data"]["answers"]
    answers[::3] = [f"unknown{n}" for n in range(len(answers[::3]))]
    answers[1:20:3] = ["yes"] * 7
    return content


def dense_labels(content):
    rng = np.random.default_rng(0)
    return [
        {
            "image_id": dialog["image_id"],
            "round_id": 1,
            "gt_relevance": (
                rng.integers(3, size=len(dialog["dialog"][0]["answer_options"])) / 2
            ).tolist(),
        }
        for dialog in content["data"]["dialogs"]
    ]


def shuffled(content, dense, rng):
    content, dense = copy.deepcopy((content, dense))
    labels = {record["image_id"]: record for record in dense}
    for dialog in content["data"]["dialogs"]:
        for index, turn in enumerate(dialog["dialog"]):
            order = rng.sample(range(len(turn["answer_options"])), len(turn["answer_options"]))
            turn["answer_options"] = [turn["answer_options"][place] for place in order]
            turn["gt_index"] = order.index(turn["gt_index"])
            if not index and (record := labels.get(dialog["image_id"])):
                record["gt_relevance"] = [record["gt_relevance"][place] for place in order]
    rng.shuffle(content["data"]["dialogs"])
    return content, dense


@pytest.fixture(scope="module")
def two_stages(sample, tmp_path_factory):
    write_run(folder := tmp_path_factory.mktemp("two stages"), sample, "synergistic")
    return TrainedRun.load(folder, "joint")


@pytest.fixture(scope="module")
def metrics_of(two_stages, tmp_path_factory):
    def metrics_of(content, dense, form):
        folder = tmp_path_factory.mktemp("val")
        write_features(folder / "val.h5", IMAGE_IDS["val"])
        if form == "official":
            write_json(folder / "visdial_1.0_val.json", content)
            write_json(folder / "visdial_1.0_val_dense_annotations.json", dense)
        else:
            write_lines(folder / "dialogs_val.jsonl", as_text(content, options=form == "listed"))
        split = two_stages.split("val", DataChoice(str(folder)))
        return Scorecard(two_stages.task, split, Seen()).fill(two_stages.scores(split))[0]

    return metrics_of


@pytest.mark.parametrize("form", ["official", "listed", "built"])
def test_shuffling_options_and_lines_changes_no_metric(metrics_of, form):
    content = with_ties(dialog_file(IMAGE_IDS["val"], seed=1))
    dense = dense_labels(content)
    expected = metrics_of(content, dense, form)
    assert "stage_one" in expected and ("ndcg" in expected) == (form == "official")

    @settings(max_examples=5)
    @given(st.integers(0, 2**32))
    def check(seed):
        assert metrics_of(*shuffled(content, dense, random.Random(seed)), form) == expected

    check()


@given(st.randoms(use_true_random=False))
def test_built_lists_do_not_depend_on_the_order_of_the_lines(tmp_path_factory, rng):
    def lists(records):
        source = read_dialogs(write_lines(tmp_path_factory.mktemp("own") / "a.jsonl", records))
        texts = np.array(source.answers)
        return {d.image_id: (texts[d.options].tolist(), d.targets.tolist()) for d in source.dialogs}

    records = as_text(dialog_file(range(8), seed=rng.randrange(99)))
    assert lists(rng.sample(records, len(records))) == lists(records)


def test_shuffling_the_train_file_changes_no_loss(cli, finished_run, source_copy, tmp_path):
    path = source_copy / "visdial_1.0_train.json"
    write_json(path, shuffled(json.loads(path.read_text()), [], random.Random(0))[0])
    cli.result(*training(tmp_path / "run", source_copy))
    for key in ("loss", "advantage", "val_mrr"):
        assert [line.get(key) for line in log_of(tmp_path / "run")] == [
            line.get(key) for line in log_of(finished_run)
        ]


def test_options_that_all_tie_score_by_chance_though_the_true_one_is_first(cli, tmp_path):
    for split, first in (("train", 0), ("val", 1000)):
        turn = {"question": 0, "answer": 0, "answer_options": list(range(20)), "gt_index": 0}
        dialogs = [
            {"image_id": first + n, "caption": f"图{first + n}", "dialog": [turn] * 4}
            for n in range(100)
        ]
        answers = [f"答{first + n}" for n in range(20)]
        data = {"questions": [f"问{first}"], "answers": answers, "dialogs": dialogs}
        write_json(tmp_path / f"visdial_1.0_{split}.json", {"data": data})
    metrics = cli.result(*training(tmp_path / "run", tmp_path, *BLIND))
    # Over 400 rounds, the mean of uniform ranks from 1 to 20 has a standard error of 0.29.
    assert metrics["mean_rank"] == pytest.approx(10.5, abs=1)
    assert metrics["mrr"] == pytest.approx(sum(1 / rank for rank in range(1, 21)) / 20, abs=0.04)
    assert "Most words of val (69%) are unknown" in cli.messages
    assert "Most words of train" not in cli.messages
    ranks = tmp_path / "run" / "evaluation" / "val" / "ranks.json"
    scored = cli.result("score", "--dialogs", tmp_path / "visdial_1.0_val.json", "--ranks", ranks)
    assert scored["mrr"] == metrics["mrr"]


def test_a_conversation_ranks_tied_candidates_alike_in_any_order(two_stages):
    talk = hast_jax.load(two_stages.path, "joint").conversation(image_id=60)
    candidates = ["yes", "no", *(f"unknown{n}" for n in range(9))]
    assert talk.rank("is it red", candidates[::-1]) == talk.rank("is it red", candidates)


def test_compare_gives_one_interval_for_any_order(cli, finished_run, source_dir, tmp_path):
    ranks = finished_run / "evaluation" / "val" / "ranks.json"
    turned = [record | {"ranks": record["ranks"][::-1]} for record in json.loads(ranks.read_text())]
    sides = "--ranks", ranks, "--ranks", write_json(tmp_path / "turned.json", turned)
    content = json.loads((source_dir / "visdial_1.0_val.json").read_text())
    expected = cli.result("compare", "--dialogs", write_json(tmp_path / "a.json", content), *sides)
    content["data"]["dialogs"].reverse()
    path = write_json(tmp_path / "b.json", content)
    assert cli.result("compare", "--dialogs", path, *sides) == expected
