import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hast_jax.data.synthetic.games import write_split
from hast_jax.errors import UserError
from hast_jax.text.words import tokenize_game_question
from hast_jax.tfds_builders.guesswhat_files import read_games, spatial_features
from tests.game_samples import TRAIN, game, in_picture_schema, write_lines


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "guesswhat.train.jsonl"


def examples(path):
    source = read_games(path)
    return [
        (
            [tokenize_game_question(source.questions[index]) for index in game.questions],
            [np.asarray(part).tolist() for part in game._replace(questions=0)],
        )
        for game in source.games
    ]


def test_the_box_of_worked_examples():
    boxes = np.array([[0, 0, 200, 100], [0, 0, 100, 25], [150, 50, 50, 50]])
    assert spatial_features(boxes, 200, 100).tolist() == [
        [-1, -1, 1, 1, 0, 0, 2, 2],
        [-1, 0.5, 0, 1, -0.5, 0.75, 1, 0.5],
        [0.5, -1, 1, 0, 0.75, -0.5, 0.5, 1],
    ]


def test_a_game_word_for_word(path):
    objects = [
        {"id": 9, "category_id": 1, "bbox": [0, 0, 640, 400]},
        {"id": 4, "category_id": 90, "bbox": [320, 0, 320, 200]},
    ]
    pairs = [{"question": "Isn't it <pad>??", "answer": "N/A"}, {"question": "", "answer": "No"}]
    write_lines(path, [game(6, object_id=9, objects=objects, qas=pairs)])
    boxes = [[0, 0, 1, 1, 0.5, 0.5, 1, 1], [-1, -1, 1, 1, 0, 0, 2, 2]]
    words = [["isn't", "it", "pad", "?"], ["?"]]
    assert examples(path) == [(words, [6, 33, 0, [2, 1], [4, 9], [90, 1], boxes, 1])]


def as_strings(value):
    if isinstance(value, dict):
        return {key: as_strings(value[key]) for key in reversed(value)}
    return list(map(as_strings, value)) if isinstance(value, list) else str(value).upper()


@given(
    schema=st.sampled_from([dict, in_picture_schema]),
    spelling=st.sampled_from([dict, as_strings]),
    start=st.sampled_from(["", "\ufeff", "\ufeff\r\n"]),
    gap=st.sampled_from(["\n", "\r\n", "\n \n"]),
    packed=st.booleans(),
    rng=st.randoms(use_true_random=False),
)
def test_schema_spelling_and_object_order_change_nothing(
    path, schema, spelling, start, gap, packed, rng
):
    clean = examples(write_lines(path, TRAIN))
    shuffled = [{**g, "objects": rng.sample(g["objects"], len(g["objects"]))} for g in TRAIN]
    content = (start + gap.join(json.dumps(spelling(schema(g))) for g in shuffled)).encode()
    saved = path.with_suffix(".jsonl.gz") if packed else path
    saved.write_bytes(gzip.compress(content) if packed else content)
    assert examples(saved) == clean


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"object_id": 5}, '"object_id" 5, is not among the objects'),
        ({"qas": [{"question": "red?", "answer": "Maybe"}]}, "one of Yes, No, N/A"),
        ({"qas": [{"question": "red?", "answer": "No"}] * 251}, "past the limit of 250"),
        ({"status": "won"}, "one of success, failure, incomplete"),
        ({"image": {"id": 1, "width": 0, "height": 9}}, '"width" must be a whole number from 1'),
        ({"objects": [{"id": 1, "category_id": 91, "bbox": [0] * 4}]}, "from 0 to 90"),
        ({"objects": [{"id": 1, "category_id": 1, "bbox": [0, 0, "nan", 0]}]}, '"bbox" must be'),
        ({"objects": [{"id": 1, "category_id": 1, "bbox": [0] * 4}] * 2}, "have one id"),
    ],
)
def test_a_faulty_game_is_named_by_its_line(path, change, message):
    with pytest.raises(UserError, match=f"train.jsonl: line 2: .*{message}"):
        read_games(write_lines(path, [game(0), game(1, **change)]))


def test_a_broken_line_is_named(path):
    path.write_text(f"{json.dumps(game(0))}\n\n{json.dumps(game(1))[:99]}\n")
    with pytest.raises(UserError, match=r"train\.jsonl: line 3: it is cut off"):
        read_games(path)


@given(st.floats(0.01, 0.999))
def test_a_gzip_cut_anywhere_is_named_with_a_line(path, fraction):
    content = gzip.compress(write_lines(path, TRAIN).read_bytes())
    packed = path.with_suffix(".jsonl.gz")
    packed.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(UserError, match=r"jsonl\.gz is cut off or damaged \(line [1-8]:"):
        read_games(packed)


def test_the_generated_oracle_tells_the_truth(tmp_path):
    write_split(tmp_path, "val", range(200))
    checked = 0
    for line in gzip.decompress((tmp_path / "guesswhat.valid.jsonl.gz").read_bytes()).splitlines():
        record = json.loads(line)
        target = record["objects"][record["object_id"]]
        alike = [
            item["bbox"] for item in record["objects"] if item["category"] == target["category"]
        ]
        x, _, width, height = target["bbox"]
        truths = {
            "a dog?": target["category"] == "dog",
            "left half?": x + width / 2 < 320,
            "tallest one?": height == max(box[3] for box in alike),
        }
        assert 3 <= len(record["objects"]) <= 20
        for pair in record["qas"]:
            for ending in filter(pair["question"].endswith, truths):
                assert pair["answer"] == ("Yes" if truths[ending] else "No")
                checked += 1
    assert checked > 30


def test_the_real_files_load_and_both_schemas_agree(real_data):
    files = [
        real_data / "guesswhat" / f"guesswhat.{s}.jsonl.gz" for s in ("train", "valid", "test")
    ]
    train, val, test = map(examples, files)
    assert (len(train), len(val), len(test)) == (126, 60, 20)
    assert examples(real_data / "guesswhat_picture_schema" / "guesswhat.test.jsonl") == test
