"""Metrics by round and by question type, and where stage one's loss lies."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from hast_jax.core.tallies import means
from hast_jax.data.split import Split
from hast_jax.report.sensitivity import first_scored
from hast_jax.tasks.task import Task
from hast_jax.text.words import normalized

MARGINS = np.linspace(-4, 4, 81)
TEMPERATURES = (1.0, 0.5, 0.25)
_LAST_ROUND = 16  # Later rounds are few, and share its row.

Table = dict[Any, dict[str, float]]


def question_type(text: str, task: Task) -> str:
    types, text = task.question_types, normalized(text)
    return next((name for name, pattern in types.items() if re.search(pattern, text)), "other")


def breakdowns(task: Task, split: Split, ranks: np.ndarray) -> dict[str, Table]:
    """Takes the ranks of all options as listed. A game counts by its last round and question."""
    rounds, true, ndcgs, texts = [], [], [], []
    for index, own in enumerate(ranks):
        dialog = split.listed_dialog(index)
        first, rated = first_scored(dialog), task.round_ndcgs(dialog, own)
        for t, target in enumerate(dialog.targets.tolist()):
            rounds.append(min(first + t + 1, _LAST_ROUND))
            true.append(own[t, target])
            ndcgs.append(rated.get(t, np.nan))
            texts.append(split.question_texts[dialog.questions[first + t]])
    true_ranks, gains, numbers = np.array(true), np.array(ndcgs), np.array(rounds)

    def table(groups: Mapping[Any, np.ndarray]) -> Table:
        return {
            name: _row(task, true_ranks[own], gains[own])
            for name, own in groups.items()
            if own.any()
        }

    by_round = {own: numbers == own for own in range(1, _LAST_ROUND)}
    types = np.array([question_type(text, task) for text in texts])
    tagged = {
        name: np.array([bool(re.search(pattern, normalized(text))) for text in texts])
        for name, pattern in task.question_tags.items()
    }
    by_type = {name: types == name for name in sorted(task.question_types)}
    return {
        "round": table({**by_round, f"{_LAST_ROUND} or more": numbers == _LAST_ROUND}),
        "question_type": table(by_type | {"other": types == "other"} | tagged),
    }


def _row(task: Task, true_ranks: np.ndarray, ndcgs: np.ndarray) -> dict[str, float]:
    row = {"count": len(true_ranks), **means(task.tallies([true_ranks]))}
    rated = ndcgs[~np.isnan(ndcgs)]
    return row | {"ndcg": float(rated.mean()), "ndcg_rounds": len(rated)} if len(rated) else row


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
