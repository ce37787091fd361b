"""The tables of `docs/results.md` that each show one recipe or one way of using it."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.page_tables import Row, Table, scores_of_each
from benchmarks.trials import BEAMS, BEST, FINAL, GUESSES, WITHOUT
from hast_jax.commands.generate import ANSWERS_FILE
from hast_jax.core.files import read_json
from hast_jax.runs.run_folder import RunFolder
from hast_jax.tfds_builders.visdial_files import read_dialogs

# Each row is a label, a trial and one of its evaluations.
TRANSFORMER = [
    ("Two epochs, as in the recipe", "transformer_whole", BEST),
    (
        "The same weights, with the class names withheld",
        "transformer_whole",
        WITHOUT["class_names"],
    ),
    ("The same weights, with the image withheld", "transformer_whole", WITHOUT["image"]),
    ("One epoch", "transformer", FINAL),
    ("One epoch, trained without image features", "transformer_blind", FINAL),
    ("HACAN, for comparison", "hacan", BEST),
]
DEMO = [
    ("Nothing withheld", "demo", BEST),
    ("History withheld", "demo", WITHOUT["history"]),
    ("Image withheld", "demo", WITHOUT["image"]),
]
GUESSERS = {"HACAN": "guesser_hacan", "HRED": "guesser_hred", "LSTM": "guesser_lstm"}
_GUESSES_LABELS = "Before HAST", "After one epoch of HAST", "After HAST, with the answers withheld"
_BEAM_QUESTIONS = 5


def tables() -> dict[str, Table]:
    return {
        "beams": Table(["generative_paper"], _beam_rows),
        "dense": Table(["dense"], _dense_rows),
        "transformer": _scored("Model", TRANSFORMER, ["mrr", "r@1", "r@10", "mean_rank"]),
        "guessers": Table(list(GUESSERS.values()), _guesser_rows),
        "demo": _scored("Evaluation on generated data", DEMO, ["mrr"]),
    }


def _beam_rows(workdir: Path) -> Iterator[Row]:
    run = workdir / "generative_paper"
    records = read_json(run / "evaluation" / BEAMS / ANSWERS_FILE)
    val = read_dialogs(RunFolder(run).read_inputs()[1]["val"].dialogs.paths[0])
    dialog = next(own for own in val.dialogs if own.image_id == records[0]["image_id"])
    yield "Question", "Likeliest beam", "After re-ranking", "True answer"
    for record, true in itertools.islice(
        zip(records, dialog.answers, strict=True), _BEAM_QUESTIONS
    ):
        likeliest = max(record["answers"], key=lambda answer: answer["log_probability"])
        yield record["question"], likeliest["text"], record["answers"][0]["text"], val.answers[true]


def _scored(title: str, rows: list[tuple[str, str, str]], metrics: list[str]) -> Table:
    def lines(workdir: Path) -> Iterator[Row]:
        header, *found = scores_of_each(workdir, [row[1:] for row in rows], metrics)
        yield title, *header
        for (label, *_), line in zip(rows, found, strict=True):
            yield label, *line

    return Table([trial for _, trial, _ in rows], lines)


def _dense_rows(workdir: Path) -> Iterator[Row]:
    """Reads what training printed, since the run's own log lacks the scores of epoch 0."""
    printed = (workdir / "dense.log").read_text()
    lines = re.findall(r"dense epoch (\d+): val mrr ([\d.]+), ndcg ([\d.]+)", printed)
    yield "Epochs of fine-tuning", "MRR", "NDCG"
    yield from {line[0]: line for line in lines}.values()  # A resumed run may repeat an epoch.


def _guesser_rows(workdir: Path) -> Iterator[Row]:
    yield "Error", *GUESSERS
    for label, evaluation in zip(_GUESSES_LABELS, GUESSES, strict=True):
        files = (workdir / own / "evaluation" / evaluation for own in GUESSERS.values())
        yield label, *(f"{read_json(own / 'metrics.json')['error']:.1%}" for own in files)
