"""Metrics by round and by question type, and where stage one's loss lies."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from hast_jax.core.tallies import means
from hast_jax.data.split import Split
from hast_jax.tasks.task import Task
from hast_jax.text.words import normalized

MARGINS = np.linspace(-4, 4, 81)
TEMPERATURES = (1.0, 0.5, 0.25)

Table = dict[Any, dict[str, float]]


def question_type(text: str, task: Task) -> str:
    types, text = task.question_types, normalized(text)
    return next((name for name, pattern in types.items() if re.search(pattern, text)), "other")


def breakdowns(
    task: Task, split: Split, dialogs: Sequence[Any], ranks: Sequence[np.ndarray]
) -> dict[str, Table]:
    """A game counts by its last round and its last question."""
    rounds: list[int] = []
    questions: list[int] = []
    for dialog, own in zip(dialogs, ranks, strict=True):
        rounds += range(1, 1 + len(dialog.questions))[-len(own) :]
        questions += dialog.questions[-len(own) :].tolist()
    types = (question_type(split.question_texts[question], task) for question in questions)
    flat = np.concatenate(ranks)
    return {"round": _by(rounds, flat, task), "question_type": _by(types, flat, task)}


def _by(groups: Iterable[Any], ranks: np.ndarray, task: Task) -> Table:
    labels, table = np.array(list(groups)), {}
    for group in np.unique(labels).tolist():
        own = ranks[labels == group]
        metrics = means(task.tallies([own]))
        table[group] = {"count": len(own), **metrics}
    return table


def cumulative_loss(dialogs: Sequence[Any], scores: np.ndarray) -> dict[float, np.ndarray]:
    """Returns for each temperature the share of the loss from wrong options up to each of MARGINS.

    An option's margin is its score less the true one's, and a round's loss is shared among its
    wrong options as their terms in Eq. 6 are. `scores` are before any temperature.
    """
    rows = []
    for dialog, own in zip(dialogs, scores, strict=True):
        for target, row in zip(dialog.targets, own, strict=False):
            rows.append(np.delete(row, target).astype(float) - row[target])
    margins = np.array([row for row in rows if np.isfinite(row).any()])
    curves = {}
    for temperature in TEMPERATURES:
        losses = np.logaddexp(0, logsumexp(margins / temperature, axis=-1, keepdims=True))
        parts = losses * softmax(margins / temperature, axis=-1)
        shares = np.bincount(np.searchsorted(MARGINS, margins.ravel()), parts.ravel(), len(MARGINS))
        curves[temperature] = np.cumsum(shares)[: len(MARGINS)] / max(parts.sum(), 1e-300)
    return curves
