"""Random dialogs and features with VisDial's shapes, for checks and timings. They teach nothing."""

import json
from pathlib import Path

import h5py
import numpy as np

ROUNDS, POPULAR_OPTIONS, OTHER_OPTIONS = 10, 30, 70
_LONG_SENTENCE_EVERY = 200


def random_sentences(
    rng: np.random.Generator, count: int, mean_length: float, words: int
) -> list[str]:
    """Returns sentences of the words w1, w2 and so on, of which the first are the most frequent."""
    lengths = 1 + rng.poisson(mean_length - 1, count)
    # The longest sentence of a batch decides how many steps its LSTM takes.
    lengths[_LONG_SENTENCE_EVERY::_LONG_SENTENCE_EVERY] *= 4
    said = (words ** rng.random(lengths.sum()) ** 1.5).astype(int)
    return [" ".join(f"w{word}" for word in own) for own in np.split(said, lengths.cumsum()[:-1])]


def write_dialogs(
    path: Path, count: int, questions: int, answers: int, words: int, rng: np.random.Generator
) -> None:
    """Writes `count` dialogs, which draw on pools of that many questions, answers and words."""
    pools = {
        "questions": random_sentences(rng, questions, 6, words),
        "answers": random_sentences(rng, answers, 5, words),
    }
    with path.open("w") as file:
        file.write(f'{{"generated": true, "data": {json.dumps(pools)[:-1]}, "dialogs": [')
        for image_id, caption in enumerate(random_sentences(rng, count, 11, words)):
            rounds = []
            for question in rng.integers(questions, size=ROUNDS).tolist():
                # The other answers are the more frequent, the earlier they are in the pool.
                others = (answers - POPULAR_OPTIONS) * rng.random(OTHER_OPTIONS) ** 4
                listed = np.append(np.arange(POPULAR_OPTIONS), POPULAR_OPTIONS + others.astype(int))
                options = rng.permutation(listed).tolist()
                turn = {"question": question, "answer": options[0], "gt_index": 0}
                rounds.append(turn | {"answer_options": options})
            dialog = {"image_id": image_id, "caption": caption, "dialog": rounds}
            file.write("," * bool(image_id) + json.dumps(dialog, separators=(",", ":")))
        file.write("]}}")


def write_features(path: Path, shape: tuple[int, int, int], rng: np.random.Generator) -> None:
    with h5py.File(path, "w") as file:
        file["image_id"] = np.arange(shape[0])
        features = file.create_dataset("features", shape, np.float32)
        for start in range(0, shape[0], 500):
            block = min(500, shape[0] - start), *shape[1:]
            features[start : start + 500] = rng.random(block, np.float32)
