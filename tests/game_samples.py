"""Small random files of GuessWhat?!, and the same games as plain lists."""

import json
from typing import NamedTuple

import numpy as np

from hast_jax.data.batching import make_batch
from hast_jax.data.preparation import prepare_for_training
from hast_jax.data.split import training_splits, training_tokenizer
from hast_jax.recipes.loading import load_settings
from tests.samples import TINY, model_of, regions_of, sentences, write_features

ANSWERS = ["Yes", "No", "N/A"]
ROUNDS = [1, 2, 18, 3, 5, 4, 2]
FLAGS = [*TINY, "--config.model.category_size=5"]


def game(game_id, rounds=2, **changes):
    rng = np.random.default_rng(game_id)
    objects = [
        {
            "id": 100 + 7 * index,
            "category_id": int(rng.integers(1, 91)),
            "bbox": rng.integers(1, 200, 4).tolist(),
        }
        for index in range(20 if game_id < 3 else 3 + game_id % 7)
    ]
    return {
        "id": game_id,
        "status": "success",
        "image": {"id": 30 + game_id // 2, "width": 640, "height": 400},
        "object_id": objects[rng.integers(len(objects))]["id"],
        "qas": [
            {"question": f"{text}?", "answer": rng.choice(ANSWERS, p=[0.3, 0.5, 0.2])}
            for text in sentences(rng, rounds, 6)
        ],
        "objects": objects,
        **changes,
    }


def in_picture_schema(record):
    return {
        "dialogue_id": record["id"],
        "status": record["status"],
        "picture_id": record["image"]["id"],
        "picture": {side: record["image"][side] for side in ("width", "height")},
        "object_id": record["object_id"],
        "qas": [{"q": pair["question"], "a": pair["answer"]} for pair in record["qas"]],
        "objects": {
            str(item["id"]): {key: item[key] for key in ("category_id", "bbox")}
            for item in reversed(record["objects"])
        },
    }


def write_lines(path, records):
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


TRAIN = [game(index, rounds) for index, rounds in enumerate(ROUNDS)]


def write_games(folder, train=TRAIN):
    folder.mkdir(exist_ok=True)
    write_lines(folder / "guesswhat.train.jsonl", train)
    write_lines(folder / "guesswhat.valid.jsonl", [game(index) for index in range(20, 25)])
    return folder


class PlainGame(NamedTuple):
    regions: np.ndarray | None
    questions: list
    answers: list  # word ids
    categories: list
    boxes: np.ndarray
    target: int


class GameSample:
    """The train split twice, as `Sample` has it."""

    def __init__(self, folder, with_images):
        write_games(folder)
        if with_images:
            write_features(folder / "features.h5", range(30, 50))
        flags = [*FLAGS, f"--config.data.source_dir={folder}", "--config.model.dropout=0"]
        self.settings = load_settings("guesswhat_hacan_hast", flags)
        prepared = prepare_for_training(self.settings.data)
        self.tokenizer = training_tokenizer(prepared, self.settings.data)
        self.split = training_splits(prepared, self.tokenizer, self.settings.data)["train"]
        self.games = [self._plain(record, with_images) for record in TRAIN]

    def model(self, encoder, **changes):
        return model_of(self.settings, self.tokenizer, encoder=encoder, **changes)

    def batch(self, model, indices, size):
        return make_batch(self.split, indices, size, model.layout(training=True))

    def _plain(self, record, with_images):
        def ids(words):
            return [self.tokenizer.words.index(word) for word in words]

        def box(x, y, w, h, width=640, height=400):
            corners = [x / width, (height - y - h) / height, (x + w) / width, (height - y) / height]
            centre = [(x + w / 2) / width, (height - y - h / 2) / height]
            return [2 * value - 1 for value in corners + centre] + [2 * w / width, 2 * h / height]

        pairs, objects = record["qas"], record["objects"]
        return PlainGame(
            regions_of(record["image"]["id"]).astype(np.float32) if with_images else None,
            [ids(pair["question"].replace("?", " ?").split()[:5]) for pair in pairs],
            ids([f"<{pair['answer'].lower()}>" for pair in pairs]),
            [item["category_id"] for item in objects],
            np.array([box(*item["bbox"]) for item in objects], np.float32),
            [item["id"] for item in objects].index(record["object_id"]),
        )
