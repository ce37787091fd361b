"""Dialogs that have text, and no candidate lists."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hast_jax.errors import UserError
from hast_jax.tfds_builders.candidate_lists import candidate_lists
from hast_jax.tfds_builders.visdial_files import read_dialogs
from tests.command_line import training
from tests.game_samples import write_lines
from tests.samples import IMAGE_IDS, as_text, dialog_file, write_json


def test_lists_hold_the_plausible_and_the_popular_answers():
    topics = [f"what colour is thing{n}" for n in range(41)] + [
        f"how old is it {n}" for n in range(400)
    ]
    questions = np.array([*range(441), *[440] * 60])
    answers = np.array([*range(441), *range(100, 130), *range(100, 130)])
    options, targets = candidate_lists(topics, [f"a{n}" for n in range(441)], questions, answers)
    assert options.shape == (501, 100)
    assert options[range(501), targets].tolist() == answers.tolist()
    assert set(options[0]) >= {*range(41), *range(100, 130)}
    assert len(set(targets)) > 90


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 4)), min_size=2, max_size=9))
def test_no_list_has_an_answer_twice(rounds):
    texts, meaning = ["yes", "Yes.", " YES", "no", ""], np.array([0, 0, 0, 1, 2])
    questions, answers = np.array([*rounds, (0, 0), (0, 3)]).T
    options, targets = candidate_lists(["is it", "?", "is it red"], texts, questions, answers)
    assert options[range(len(answers)), targets].tolist() == answers.tolist()
    assert all(sorted(row) == sorted(set(meaning[answers])) for row in meaning[options].tolist())


def test_the_official_format_may_lack_its_lists_too(tmp_path):
    content = dialog_file(range(4))
    for turn in (turn for dialog in content["data"]["dialogs"] for turn in dialog["dialog"]):
        del turn["answer_options"], turn["gt_index"]
    source = read_dialogs(write_json(tmp_path / "val.json", content))
    assert all(
        (d.options[range(len(d.targets)), d.targets] == d.answers).all() for d in source.dialogs
    )


def test_a_round_without_an_answer_is_named(tmp_path):
    dialogs = as_text(dialog_file(range(3)))
    del dialogs[1]["dialog"][-1]["answer"]
    with pytest.raises(UserError, match=r'dialogs_val\.jsonl: line 2: "answer" is missing'):
        read_dialogs(write_lines(tmp_path / "dialogs_val.jsonl", dialogs))


def test_own_dialogs_train_and_score(cli, source_copy, tmp_path):
    for split, image_ids in IMAGE_IDS.items():
        (source_copy / f"visdial_1.0_{split}.json").unlink()
        write_lines(source_copy / f"dialogs_{split}.jsonl", as_text(dialog_file(image_ids)))
    run, val = tmp_path / "run", source_copy / "dialogs_val.jsonl"
    trained = cli.result(*training(run, source_copy, "hast.epochs=0", "max_steps=1"))
    ranks = run / "evaluation" / "val" / "ranks.json"
    scored = cli.result("score", "--dialogs", val, "--ranks", ranks)
    assert scored.items() <= trained.items()
    answers = {
        turn["answer"] for d in as_text(dialog_file(IMAGE_IDS["val"])) for turn in d["dialog"]
    }
    assert {len(record["ranks"]) for record in json.loads(ranks.read_text())} == {len(answers)}
