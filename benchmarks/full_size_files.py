"""Random files of the size and shape of the full data sets."""

import gzip
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.inputs import REGIONS, WIDTH
from hast_jax.data.synthetic.random_dialogs import random_sentences, write_dialogs, write_features
from hast_jax.tfds_builders.guesswhat_files import ANSWERS

DIALOGS = {"train": 123_287, "val": 2064}
POOLS = {"train": (376_000, 340_000), "val": (45_000, 35_000)}  # questions and answers
IMAGES_WITH_FEATURES = 17_000  # 5 GB in float32
GAMES = {"train": 108_500, "valid": 23_250, "test": 23_250}
WORDS = 30_000


def write_visdial(folder: Path) -> None:
    """`wide/` has 36 x 2048 features for some images, and `narrow/` small ones for all."""
    rng = np.random.default_rng(0)
    for name in ("wide", "narrow"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for split, count in DIALOGS.items():
        write_dialogs(folder / f"visdial_1.0_{split}.json", count, *POOLS[split], WORDS, rng)
        write_features(folder / "narrow" / f"{split}.h5", (count, REGIONS, 8), rng)
        wide = IMAGES_WITH_FEATURES if split == "train" else 100
        write_features(folder / "wide" / f"{split}.h5", (wide, REGIONS, WIDTH), rng)


def write_guesswhat(folder: Path, games: dict[str, int] = GAMES, rounds: int = 0) -> None:
    """Without `rounds`, lengths vary about the real mean of 5.3."""
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    questions = random_sentences(rng, 600_000, 5, WORDS)
    outlines = [rng.uniform(0, 480, (1, 50)).round(2).tolist() for _ in range(999)]
    for split, count in games.items():
        with gzip.open(folder / f"guesswhat.{split}.jsonl.gz", "wt", compresslevel=1) as file:
            file.writelines(
                f"{json.dumps(g)}\n" for g in _games(count, rounds, questions, outlines, rng)
            )


def _games(
    count: int, rounds: int, questions: list[str], outlines: list[Any], rng: np.random.Generator
) -> Iterator[dict[str, Any]]:
    for game_id in range(count):
        asked = (len(questions) * rng.random(rounds or rng.geometric(1 / 5.3)) ** 3).astype(int)
        objects = [
            {
                "id": n,
                "category_id": 1 + n,
                "bbox": [n, 9.25, 50.5, 70.75],
                "segment": outlines[shape],
            }
            for n, shape in enumerate(
                rng.integers(len(outlines), size=min(2 + rng.geometric(1 / 7), 20))
            )
        ]
        yield {
            "id": game_id,
            "generated": True,
            "status": "success",
            "image": {"id": game_id // 2, "width": 640, "height": 480},
            "object_id": 0,
            "qas": [{"question": f"{questions[q]}?", "answer": ANSWERS[q % 3]} for q in asked],
            "objects": objects,
        }
