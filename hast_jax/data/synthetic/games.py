"""Generated GuessWhat?! games, written in the official format.

A rule-based questioner asks for the category first and then for place and size, until the
oracle's answers leave one object.
"""

import gzip
import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

# With COCO's ids.
CATEGORIES = {
    **{"person": 1, "bicycle": 2, "car": 3, "bus": 6, "boat": 9, "bench": 15, "bird": 16},
    **{"cat": 17, "dog": 18, "horse": 19, "sheep": 20, "kite": 38, "bottle": 44, "cup": 47},
    **{"bowl": 51, "banana": 52, "pizza": 59, "cake": 61, "chair": 62, "book": 84},
}
GROUPS = {
    "a vehicle": ("bicycle", "car", "bus", "boat"),
    "an animal": ("bird", "cat", "dog", "horse", "sheep"),
    "food": ("banana", "pizza", "cake"),
    "tableware": ("bottle", "cup", "bowl"),
}
WIDTH, HEIGHT = 640, 480
OPENINGS = ("Is it", "is it", "Is the object")
# The oracle cannot see these, and says N/A.
UNANSWERABLE = ("red", "old", "moving")


class Thing(NamedTuple):
    category: str
    x: int
    y: int
    width: int
    height: int


# A phrase, and the measure by which an object must lead the others of its category.
EXTREMES: dict[str, Callable[[Thing], float]] = {
    "the leftmost one": lambda thing: -thing.x,
    "the rightmost one": lambda thing: thing.x + thing.width,
    "the highest one": lambda thing: -thing.y,
    "the lowest one": lambda thing: thing.y + thing.height,
    "the widest one": lambda thing: thing.width,
    "the tallest one": lambda thing: thing.height,
}
HALVES: dict[str, Callable[[Thing], bool]] = {
    "in the left half": lambda thing: 2 * thing.x + thing.width < WIDTH,
    "in the right half": lambda thing: 2 * thing.x + thing.width >= WIDTH,
    "in the top half": lambda thing: 2 * thing.y + thing.height < HEIGHT,
    "in the bottom half": lambda thing: 2 * thing.y + thing.height >= HEIGHT,
}


def write_split(folder: Path, split: str, game_ids: range) -> None:
    folder.mkdir(exist_ok=True)
    lines = "".join(f"{json.dumps(_game(game_id))}\n" for game_id in game_ids)
    path = folder / f"guesswhat.{split.replace('val', 'valid')}.jsonl.gz"
    path.write_bytes(gzip.compress(lines.encode(), compresslevel=1, mtime=0))


def _game(game_id: int) -> dict[str, Any]:
    rng = random.Random(game_id)
    things = _scene(rng)
    target = rng.randrange(len(things))
    pairs, guess = _play(things, target, rng)
    return {
        "id": game_id,
        "generated": True,
        "status": "success" if guess == target else "failure",
        "image": {"id": game_id, "width": WIDTH, "height": HEIGHT},
        "object_id": target,
        "qas": [
            {"question": f"{rng.choice(OPENINGS)} {phrase}?", "answer": answer}
            for phrase, answer in pairs
        ],
        "objects": [
            {"id": index, "category": name, "category_id": CATEGORIES[name], "bbox": box}
            for index, (name, *box) in enumerate(things)
        ],
    }


def _scene(rng: random.Random) -> list[Thing]:
    """Small scenes are the most frequent, and objects often share a category, as in COCO."""
    count = min(3 + int(rng.expovariate(1 / 5)), 20)
    present = rng.sample(list(CATEGORIES), rng.randint(1 + count // 3, count))
    things = []
    for _ in range(count):
        width, height = rng.randint(30, WIDTH // 3), rng.randint(30, HEIGHT // 3)
        corner = rng.randint(0, WIDTH - width), rng.randint(0, HEIGHT - height)
        things.append(Thing(rng.choice(present), *corner, width, height))
    return things


def _play(
    things: list[Thing], target: int, rng: random.Random
) -> tuple[list[tuple[str, str]], int]:
    """Returns the phrases asked with their answers, and the questioner's guess."""
    pairs, possible = [], set(range(len(things)))
    for questions in _questions(things):
        while useful := [q for q, true in questions.items() if set() < possible & true < possible]:
            if rng.random() < 0.03:
                pairs.append((rng.choice(UNANSWERABLE), "N/A"))
            phrase = rng.choice(useful)
            true = questions[phrase]
            pairs.append((phrase, "Yes" if target in true else "No"))
            possible = possible & true if target in true else possible - true
    return pairs, rng.choice(sorted(possible))


def _questions(things: list[Thing]) -> list[dict[str, set[int]]]:
    """Returns the questions on category and on place, each with the objects that it is true of."""

    def where(holds: Callable[[Thing], bool]) -> set[int]:
        return {index for index, thing in enumerate(things) if holds(thing)}

    def of(names: tuple[str, ...]) -> set[int]:
        return where(lambda thing: thing.category in names)

    def leading(measure: Callable[[Thing], float]) -> set[int]:
        best = {thing.category: measure(thing) for thing in sorted(things, key=measure)}
        return where(lambda thing: measure(thing) == best[thing.category])

    kinds = {f"a {thing.category}": (thing.category,) for thing in things} | GROUPS
    halves = {phrase: where(holds) for phrase, holds in HALVES.items()}
    extremes = {phrase: leading(measure) for phrase, measure in EXTREMES.items()}
    return [{phrase: of(names) for phrase, names in kinds.items()}, halves | extremes]
