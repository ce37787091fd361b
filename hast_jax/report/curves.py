"""The charts of the report: learning curves, and where the loss comes from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hast_jax.recipes.settings import PHASES
from hast_jax.report.breakdown import MARGINS
from hast_jax.report.charts import Chart, Line, line_chart

type Log = Sequence[Mapping[str, Any]]

MOST_RUNS = 5  # The style sheet has so many kinds of line.
_EACH_EPOCH = "Val is scored after each pass over the training data."
_PHASE_MEANINGS = {
    "supervised": "trains on the true answers",
    "joint": "trains the first stage together with the re-ranker",
    "hast": "trains on histories with wrong answers",
    "dense": "fine-tunes on people's ratings of the options",
}
# Each key of the log has a chart's title, the label of its vertical axis, and a note.
_CURVES = {
    "loss": ("Training loss", "loss", "Phases minimise different losses, so compare within one."),
    "val_mrr": ("MRR on val", "MRR", _EACH_EPOCH),
    "val_stage_one_mrr": ("MRR on val before re-ranking", "MRR", ""),
    "val_ndcg": ("NDCG on val", "NDCG", ""),
    "val_error": (
        "Error on val",
        "error",
        _EACH_EPOCH,
    ),
    "advantage": (
        "Mean advantage",
        "advantage",
        "The advantage is the reciprocal rank after a true answer, minus a weighted sum of those "
        "after wrong ones. HAST weights its loss by it.",
    ),
}


def phases_in(logs: Sequence[Log]) -> dict[str, tuple[int, str]]:
    """Returns the colour and the meaning of each phase that occurs."""
    seen = {line["phase"] for log in logs for line in log}
    return {own: (n, _PHASE_MEANINGS[own]) for n, own in enumerate(PHASES) if own in seen}


def learning_curves(logs: Sequence[Log]) -> list[tuple[Chart, str]]:
    """Returns each chart with its note. A chart has a line for each phase of each run."""
    curves = []
    for key, (title, y_label, note) in _CURVES.items():
        lines = [
            Line(phase, colour, run, _points(log, phase, key))
            for run, log in enumerate(logs)
            for colour, phase in enumerate(PHASES)
        ]
        if chart := line_chart(title, "training step", y_label, lines):
            curves.append((chart, note))
    return curves


def _points(log: Log, phase: str, key: str) -> list[list[float]]:
    return [[line["step"], line[key]] for line in log if line["phase"] == phase and key in line]


def loss_chart(curves: Mapping[float, np.ndarray]) -> Chart | None:
    lines = [
        # These colours come after those of the phases.
        Line(f"τ = {temperature:g}", colour, 0, np.column_stack([MARGINS, curve]).tolist())
        for colour, (temperature, curve) in enumerate(curves.items(), len(PHASES))
    ]
    x_label = "a wrong answer's score minus the true answer's"
    return line_chart("Cumulative share of the loss", x_label, "share of the loss", lines)
