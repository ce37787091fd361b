"""Real dialogs in other numbers and with longer answers, and random features for them."""

import itertools
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from hast_jax.core import limits
from hast_jax.core.files import read_json, write_json
from hast_jax.data.synthetic.random_dialogs import write_features
from hast_jax.tfds_builders.source_folder import dialog_files


def write_outliers(val: Path, folder: Path) -> dict[str, Path]:
    """Writes the dialogs of `val` with two rounds each, as they are and with one outlier."""
    data = read_json(val)["data"]
    rounds = [turn for dialog in data["dialogs"] for turn in dialog["dialog"]]
    first, *others = [dialog | {"dialog": dialog["dialog"][:2]} for dialog in data["dialogs"]]
    options = [*rounds[0]["answer_options"], *range(limits.OPTIONS)][: limits.OPTIONS]
    first_rounds = {
        "no outlier": first["dialog"],
        "many options": [rounds[0] | {"answer_options": options}, rounds[1]],
        "many rounds": rounds[: limits.ROUNDS],
    }
    paths = {name: folder / f"{name}.json" for name in first_rounds}
    for name, own in first_rounds.items():
        dialogs = [first | {"dialog": own}, *others]
        write_json(paths[name], {"data": data | {"dialogs": dialogs}}, indent=None)
    return paths


def write_variant(
    sample: Path,
    folder: Path,
    counts: Mapping[str, int],
    features: tuple[int, int],
    joined_answers: int = 1,
) -> None:
    """Each split is the sample's first train dialogs, repeated under new ids if it has too few."""
    rng, data = np.random.default_rng(0), read_json(dialog_files(sample, "auto", "train")[1][0])
    questions, answers, dialogs = (data["data"][key] for key in ("questions", "answers", "dialogs"))
    endings = rng.integers(len(answers), size=(len(answers), joined_answers - 1)).tolist()
    answers = [
        " ".join([text, *(answers[other] for other in others)])
        for text, others in zip(answers, endings, strict=True)
    ]
    for split, count in counts.items():
        numbered = zip(range(count), itertools.cycle(dialogs))
        own = [dialog | {"image_id": image_id} for image_id, dialog in numbered]
        content = {"questions": questions, "answers": answers, "dialogs": own}
        write_json(folder / f"visdial_1.0_{split}.json", {"data": content}, indent=None)
        write_features(folder / f"{split}.h5", (count, *features), rng)
