"""Generated scenes and dialogs for the demo, written in VisDial's format.

A scene has a thing in each of three places. A dialog asks what is in a place and then asks
about "it". The image holds the answer, and only the history says which thing "it" is.
Sometimes the answerer picks the thing, so that an earlier answer matters too.
"""

from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from hast_jax.core.files import write_json

THINGS = """
    bag ball basket bed bench bicycle blanket boat book bottle bowl box bucket candle chair clock
    coat cup curtain door drum flag hat jar kettle kite ladder lamp mask mirror mug pillow plate
    pot rug scarf shelf shoe sign sofa spoon stool table tent towel
""".split()
COLORS = """
    amber beige black blue brown coral cream crimson cyan gray green indigo lilac lime magenta
    maroon navy olive orange pink purple red white yellow
""".split()
MATERIALS = """
    bamboo brass canvas clay cork cotton glass leather marble paper plastic rubber silk steel
    wood wool
""".split()
PATTERNS = """
    checks circles diamonds dots flowers hearts leaves spirals squares stars stripes waves
""".split()

# The answers for each property of a thing, and the ways to ask for it.
PROPERTIES = (
    ([f"a {thing}" for thing in THINGS], ("what is {place}", "what do you see {place}")),
    (COLORS, ("what color is it", "can you tell its color")),
    (
        [f"it is made of {name}" for name in MATERIALS],
        ("what is it made of", "what material is it"),
    ),
    ([f"it has {name}" for name in PATTERNS], ("what pattern is on it", "how is it decorated")),
)
PLACES = ("on the left", "in the middle", "on the right")
BOXES = [(left, 0.25, left + 0.28, 0.75) for left in (0.04, 0.36, 0.68)]
PICKS = [f"the one {place}" for place in PLACES]
ANSWERS = [answer for answers, _ in PROPERTIES for answer in answers] + PICKS  # 100 in all
ROUNDS = 10
NOISE = 0.02
_NOT_IN_CSS = {"amber": "#ffbf00", "cream": "#fffdd0", "lilac": "#c8a2c8"}


class Thing(NamedTuple):
    words: list[str]  # its kind, colour, material and pattern
    paint: str  # its colour in CSS


def things_in(features: np.ndarray) -> list[Thing]:
    """Reads a scene back from its features. Features of any other kind give nothing."""
    shown = features[:, : len(ANSWERS)] > 0.5
    if features.shape[1] != len(ANSWERS) + len(PLACES) or np.any(shown.sum(1) != len(PROPERTIES)):
        return []
    words = [[ANSWERS[own].split()[-1] for own in np.flatnonzero(row)] for row in shown]
    return [Thing(own, _NOT_IN_CSS.get(own[1], own[1])) for own in words]


def write_split(folder: Path, split: str, image_ids: range, picks: int = 1) -> None:
    """`picks` says how many of a dialog's three things the answerer picks."""
    rng = np.random.default_rng(image_ids.start)
    sizes = np.array([len(answers) for answers, _ in PROPERTIES])
    # Each thing's properties, as indices into ANSWERS.
    scenes = rng.integers(sizes, size=(len(image_ids), len(PLACES), len(sizes)))
    scenes += np.cumsum(sizes) - sizes

    questions: dict[str, int] = {}
    dialogs = [
        {
            "image_id": image_id,
            "caption": f"a scene with {ANSWERS[rng.choice(scene[:, 0])]}",
            "dialog": _rounds(scene, questions, picks, rng),
        }
        for image_id, scene in zip(image_ids, scenes, strict=True)
    ]
    data = {"questions": list(questions), "answers": ANSWERS, "dialogs": dialogs}
    content = {"version": "1.0", "split": split, "generated": True, "data": data}
    write_json(folder / f"visdial_1.0_{split}.json", content, indent=None)

    features = rng.normal(0, NOISE, (*scenes.shape[:2], len(ANSWERS) + len(PLACES)))
    np.put_along_axis(features, scenes, 1.0, axis=-1)
    features[..., len(ANSWERS) :] += np.eye(len(PLACES))
    with h5py.File(folder / f"features_{split}.h5", "w") as file:
        file.attrs["split"] = split
        file["image_id"] = np.array(image_ids)
        file["boxes"] = np.broadcast_to(BOXES, (len(image_ids), *np.shape(BOXES)))
        file["features"] = features.astype(np.float32)


def _rounds(
    scene: np.ndarray, questions: dict[str, int], picks: int, rng: np.random.Generator
) -> list[dict[str, Any]]:
    said, picked = [], rng.integers(len(PLACES))
    for topic, place in enumerate(rng.permutation(len(PLACES))):
        asked = [0, *rng.permutation(range(1, len(PROPERTIES)))[: rng.integers(2, 4)]]
        if (topic - picked) % len(PLACES) < picks:
            place, asked = rng.integers(len(PLACES)), asked[1:]
            said.append(("pick one of them", ANSWERS.index(PICKS[place])))
        for index in asked:
            question = rng.choice(PROPERTIES[index][1]).format(place=PLACES[place])
            said.append((question, int(scene[place, index])))
    lists = (rng.permutation(len(ANSWERS)).tolist() for _ in said)
    return [
        {
            "question": questions.setdefault(question, len(questions)),
            "answer": answer,
            "answer_options": options,
            "gt_index": options.index(answer),
        }
        for (question, answer), options in zip(said[:ROUNDS], lists, strict=False)
    ]
