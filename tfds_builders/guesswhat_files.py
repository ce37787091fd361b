"""Reads and checks GuessWhat?!'s files, in the `image` schema or the `picture` schema."""

import collections
import dataclasses
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hast_jax.core import limits
from hast_jax.core.console import progress
from hast_jax.core.files import read_json_records
from hast_jax.core.problems import Problems
from hast_jax.errors import UserError
from hast_jax.tfds_builders.records import field, text_field, typed_field, whole_number

STATUSES = ("success", "failure", "incomplete")
ANSWERS = ("Yes", "No", "N/A")
CATEGORIES = 91  # COCO numbers its 80 from 1 to 90.


class Game(NamedTuple):
    """Objects are in the order of their ids, so that their order in the file decides nothing."""

    game_id: int
    image_id: int
    questions: np.ndarray  # [T] into the file's pool
    answers: np.ndarray  # [T] into ANSWERS
    object_ids: np.ndarray  # [N]
    categories: np.ndarray  # [N]
    boxes: np.ndarray  # [N, 8]
    target: int  # its place among the objects

    @property
    def targets(self) -> np.ndarray:
        """A game has one scored round, which is its last."""
        return np.array([self.target])

    @property
    def option_counts(self) -> np.ndarray:
        return np.array([len(self.object_ids)])


@dataclasses.dataclass(frozen=True)
class GameFile:
    questions: list[str]
    games: list[Game]
    statuses: list[str]
    unasked: dict[str, int]  # the games that have no question, by status
    generated: bool


def read_games(path: Path) -> GameFile:
    questions: dict[str, int] = {}
    games, statuses, unasked, generated = [], [], collections.Counter[str](), False
    with Problems(path) as problems:
        records = read_json_records(path, problems)
        for place, record in progress(records, "reading games", unit="game"):
            with problems.at(place):
                status = STATUSES[_choice(record, "status", STATUSES)]
                generated |= record.get("generated") is True
                if typed_field(record, "qas", list):
                    games.append(_game(record, questions))
                    statuses.append(status)
                else:
                    unasked[status] += 1
    if not games:
        raise UserError(f"{path} holds no game with a question.")
    return GameFile(list(questions), games, statuses, dict(unasked), generated)


def spatial_features(boxes: np.ndarray, width: float, height: float) -> np.ndarray:
    """Turns x, y, w, h in pixels [N, 4] into corners, centre and size [N, 8] in -1..1, y up."""
    x, y, w, h = (boxes * (2 / width, 2 / height, 2 / width, 2 / height)).T
    left, top = x - 1, 1 - y
    return np.array([left, top - h, left + w, top, left + w / 2, top - h / 2, w, h], np.float32).T


def _game(record: dict[str, Any], pool: dict[str, int]) -> Game:
    if "picture" in record:
        image, keys = typed_field(record, "picture", dict), ("dialogue_id", "q", "a")
        image_id = whole_number(record, "picture_id")
    else:
        image, keys = typed_field(record, "image", dict), ("id", "question", "answer")
        image_id = whole_number(image, "id")
    id_key, question_key, answer_key = keys
    pairs = record["qas"]
    limits.require_at_most(len(pairs), limits.ROUNDS, "questions")
    questions = [pool.setdefault(text_field(pair, question_key), len(pool)) for pair in pairs]
    ids, categories, boxes = zip(*_objects(record), strict=True)
    if len(set(ids)) < len(ids):
        raise UserError(f"two objects have one id, among {list(ids)}.")
    target = whole_number(record, "object_id")
    if target not in ids:
        raise UserError(f'the target, "object_id" {target}, is not among the objects {list(ids)}.')
    sides = (whole_number(image, side, low=1) for side in ("width", "height"))
    return Game(
        game_id=whole_number(record, id_key),
        image_id=image_id,
        questions=np.array(questions, np.int32),
        answers=np.array([_choice(pair, answer_key, ANSWERS) for pair in pairs], np.int32),
        object_ids=np.array(ids, np.int64),
        categories=np.array(categories, np.int32),
        boxes=spatial_features(np.array(boxes), *sides),
        target=ids.index(target),
    )


def _objects(record: dict[str, Any]) -> list[tuple[int, int, list[float]]]:
    objects = field(record, "objects")
    if isinstance(objects, dict):
        objects = [{**typed_field(objects, key, dict), "id": key} for key in objects]
    if not isinstance(objects, list) or not objects:
        raise UserError('"objects" must list the objects of the image.')
    limits.require_at_most(len(objects), limits.OBJECTS, "objects")
    return sorted(
        (whole_number(item, "id"), whole_number(item, "category_id", below=CATEGORIES), _box(item))
        for item in objects
    )


def _box(item: dict[str, Any]) -> list[float]:
    values = typed_field(item, "bbox", list)
    try:
        box = [float(value) for value in values]
    except TypeError, ValueError, OverflowError:
        box = []
    if len(box) != 4 or not math.hypot(*box) < 2**31 or min(box[2:]) < 0:
        raise UserError(f'"bbox" must be x, y, width and height in pixels, not {values!r:.60}.')
    return box


def _choice(record: Any, key: str, choices: tuple[str, ...]) -> int:
    text = typed_field(record, key, str)
    for index, choice in enumerate(choices):
        if text.strip().lower() == choice.lower():
            return index
    raise UserError(f'"{key}" must be one of {", ".join(choices)}, not {text!r:.40}.')
