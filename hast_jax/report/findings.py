"""The sentences that open the report."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hast_jax.tasks.task import Task

# A type of question with fewer rounds than these is too noisy to single out.
_FEWEST_ROUNDS = 30
_CHANGES = {
    "withheld": "Without the history",
    "tampered": "With one wrong answer in the history",
    "own": "With its own earlier answers in place of the true ones, as in real use",
}


def chance_level(task: Task, dialogs: Sequence[Any]) -> float:
    """Returns the task's metric for a model that ranks at random."""
    sizes = collections.Counter(n for own in dialogs for n in own.option_counts.tolist() if n)
    levels = [task.tallies([np.arange(1, size + 1)])[task.metric].mean for size in sizes]
    return float(np.average(levels, weights=list(sizes.values())))


def findings(task: Task, figures: Mapping[str, Any], chance: float) -> list[str]:
    metrics, name = figures["metrics"], task.wording["short_metric"]
    score = metrics[task.metric]
    sentences = [
        f"{task.wording['result'].format_map(metrics)} Its {task.wording['metric']} is "
        f"{score:.3f}, where a model that chooses at random would have {chance:.3f}."
    ]
    if first := metrics.get("stage_one"):
        sentences.append(
            f"The re-ranker, a second stage that reorders the best options, takes the {name} from "
            f"{first[task.metric]:.3f} to {score:.3f}."
        )
    changes = figures["sensitivity"]
    sentences += [
        _change(_CHANGES[kind], name, changes[kind]) for kind in _CHANGES if kind in changes
    ]
    return [*sentences, *_extremes(task, figures["by"]["question_type"])]


def _change(condition: str, name: str, result: Mapping[str, Any]) -> str:
    interval, difference = result["interval"], result["difference"]
    if abs(difference) < 0.0005:
        return f"{condition}, the {name} stays the same."
    verb = "rises" if difference > 0 else "falls"
    doubt = ", which may be chance" * (not interval or interval[0] <= 0 <= interval[1])
    return f"{condition}, the {name} {verb} by {abs(difference):.3f}{doubt}."


def _extremes(task: Task, table: Mapping[str, Mapping[str, float]]) -> Iterator[str]:
    scores = {
        kind: row[task.metric]
        for kind, row in table.items()
        if kind not in task.question_tags and row["count"] >= _FEWEST_ROUNDS
    }
    if scores and np.ptp(list(scores.values())) >= 0.001:
        low, *_, high = sorted(scores, key=scores.__getitem__)
        yield (
            f"By {task.wording['question'].lower()}, the {task.wording['short_metric']} runs from "
            f'{scores[low]:.3f} for "{low}" to {scores[high]:.3f} for "{high}".'
        )
