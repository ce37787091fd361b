"""Dialogs that are written out as text, with or without lists of options."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hast_jax.errors import UserError
from hast_jax.tasks.visdial.submissions import submission_records
from hast_jax.text.words import text_hashes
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


def test_questions_without_blanks_are_similar_by_their_characters():
    things = [chr(0x5200 + n) for n in range(441)]
    topics = [f"{own}{'几岁' if n % 11 else '是什么颜色'}" for n, own in enumerate(things)]
    options, _ = candidate_lists(topics, things, np.arange(441), np.arange(441))
    assert set(options[0]) >= set(range(0, 441, 11))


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
    with pytest.raises(
        UserError, match=r'dialogs_val\.jsonl: line 2, round 3: "answer" is missing'
    ):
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


def one_round(tmp_path, **turn):
    record = {"image_id": 1, "caption": "a dog", "dialog": [{"question": "is it wet", **turn}]}
    return write_lines(tmp_path / "dialogs_val.jsonl", [record])


@pytest.mark.parametrize(
    ("turn", "target"),
    [
        ({"answer": "no", "gt_index": 1}, 1),
        ({"answer": "No "}, 1),
        ({"gt_index": 2}, 2),
        ({}, -1),
    ],
)
def test_a_files_own_options_are_used(tmp_path, turn, target):
    options = ["maybe", "no", "cannot tell"]
    source = read_dialogs(one_round(tmp_path, answer_options=options, **turn))
    [dialog] = source.dialogs
    assert [source.answers[option] for option in dialog.options[0]] == options
    assert dialog.targets.tolist() == dialog.answers.tolist() == [target]


@pytest.mark.parametrize(
    ("turn", "message"),
    [
        ({"answer": "no", "answer_options": ["no", "yes"], "gt_index": 1}, "points at 'yes'"),
        ({"answer": "no", "answer_options": ["maybe", "yes"]}, "'no' is not among"),
        ({"answer": "no", "answer_options": [0, 1]}, "each written out as text"),
        ({"answer": "no", "answer_options": []}, "each written out as text"),
        ({"answer": "no", "gt_index": 0}, '"answer_options" is missing'),
    ],
)
def test_options_that_contradict_the_answer_are_refused(tmp_path, turn, message):
    with pytest.raises(UserError, match=f"line 1, round 1: .*{message}"):
        read_dialogs(one_round(tmp_path, **turn))


def test_options_for_only_some_rounds_are_refused(tmp_path):
    content = dialog_file(range(3))
    records = [*as_text(content, options=True)[:2], as_text(content)[2]]
    with pytest.raises(UserError, match='image 2: round 1 has no "answer_options"'):
        read_dialogs(write_lines(tmp_path / "dialogs_val.jsonl", records))


def test_keys_that_are_not_read_are_named(tmp_path, capsys):
    read_dialogs(one_round(tmp_path, answer="no", answer_options=["no"], relevance=[1]))
    assert "keys that are not read: relevance." in capsys.readouterr().err


def perfect_ranks(path, marked=True):
    source = read_dialogs(path)
    size = source.dialogs[0].options.shape[1]
    ranks = [
        (np.arange(size) - d.targets[:, None]) % d.option_counts[:, None] + 1
        for d in source.dialogs
    ]
    hashes = text_hashes(source.answers) if marked else None
    records = submission_records(source.dialogs, source.keys, ranks, hashes)
    return write_json(path.with_name("ranks.json"), records)


@pytest.mark.parametrize("marked", [True, False])
def test_ranks_score_alike_for_the_same_lines_in_another_order(cli, tmp_path, marked):
    records = as_text(dialog_file(range(20)))
    ranks = perfect_ranks(write_lines(tmp_path / "first.jsonl", records), marked)
    for lines in (records, records[::-1]):
        dialogs = write_lines(tmp_path / "other.jsonl", lines)
        assert cli.result("score", "--dialogs", dialogs, "--ranks", ranks)["mrr"] == 1


@pytest.mark.parametrize("options", [False, True])
def test_ranks_for_other_lists_are_refused(cli, tmp_path, options):
    records = as_text(dialog_file(range(20)), options)
    ranks = perfect_ranks(dialogs := write_lines(tmp_path / "val.jsonl", records))
    turn = records[0]["dialog"][0]
    if options:
        turn["answer_options"].reverse()
        del turn["gt_index"]
    else:
        turn["answer"] = records[1]["dialog"][0]["answer"]
    write_lines(dialogs, records)
    assert "another list of options" in cli.error("score", "--dialogs", dialogs, "--ranks", ranks)


@pytest.mark.parametrize("place", [0, -1])
def test_ranks_with_digests_in_only_some_records_are_refused(cli, tmp_path, place):
    dialogs = write_lines(tmp_path / "val.jsonl", as_text(dialog_file(range(20))))
    records = json.loads((ranks := perfect_ranks(dialogs)).read_text())
    del records[place]["options_digest"]
    write_json(ranks, records)
    assert "another list of options" in cli.error("score", "--dialogs", dialogs, "--ranks", ranks)


@pytest.mark.parametrize("moved", [1, 5, 19])
def test_ranks_for_lists_that_followed_the_files_order_are_refused(cli, tmp_path, moved):
    """Release 0.1.0 built, for any file, the lists that it has today if its ids ascend."""
    records = as_text(dialog_file(range(1, 21)))
    ranks = perfect_ranks(write_lines(tmp_path / "val.jsonl", records), marked=False)
    records[moved]["image_id"] = 0
    renamed = json.loads(ranks.read_text())
    write_json(ranks, [r | {"image_id": 0} if r["image_id"] == moved + 1 else r for r in renamed])
    dialogs = write_lines(tmp_path / "val.jsonl", records)
    assert "other lists of options" in cli.error("score", "--dialogs", dialogs, "--ranks", ranks)
