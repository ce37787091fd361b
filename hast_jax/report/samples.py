"""Dialogs to show: the true history beside a tampered one, with attention and the top answers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hast_jax.data.split import Split
from hast_jax.extraction.photos import PhotoFile
from hast_jax.models.encoders.base import Attention
from hast_jax.report.attention import looks_of
from hast_jax.report.overlays import Scene, scene_of
from hast_jax.report.sensitivity import Outcome, first_scored
from hast_jax.runs.trained_run import TrainedRun
from hast_jax.tasks.task import Task

TOP = 5


class Ranked(NamedTuple):
    rank: int
    text: str
    true: bool


class Panel(NamedTuple):
    rows: list[tuple[str, str, float | None]]  # the caption or a question, its answer, its weight
    words: list[tuple[str, float | None]]
    regions: list[float]
    stages: list[list[Ranked]]
    guess: int | None  # an object of the scene


class Sample(NamedTuple):
    title: str
    scene: Scene
    true: Panel
    tampered: Panel | None
    tampered_round: int  # from 1


class Shown(NamedTuple):
    """A round to show, perhaps beside the same round after a wrong answer."""

    dialog: int  # its place in the split
    scored: int  # counted among the dialog's rounds that have options
    tampered: Outcome | None = None


def most_harmed(outcomes: Sequence[Outcome]) -> list[Shown]:
    """Returns each dialog at the round that one wrong answer harms most."""
    by_dialog: dict[int, list[Outcome]] = {}
    for outcome in outcomes:
        if outcome.probe.kind == "tampered":
            by_dialog.setdefault(outcome.dialog, []).append(outcome)
    worst = (max(own, key=lambda o: o.advantages.max()) for own in by_dialog.values())
    return [Shown(o.dialog, int(o.probe.scored[o.advantages.argmax()]), o) for o in worst]


def failures(true_ranks: Sequence[np.ndarray]) -> list[Shown]:
    """Returns each dialog that has a wrong first choice, at its worst round."""
    return [Shown(n, int(own.argmax())) for n, own in enumerate(true_ranks) if own.max() > 1]


def samples(
    task: Task,
    trained: TrainedRun | None,
    split: Split,
    stages: Sequence[np.ndarray],
    chosen: Sequence[Shown],
    photos: Mapping[int, PhotoFile],
) -> list[Sample]:
    if not chosen:
        return []
    indices, dialogs = [], []
    for own in chosen:
        for dialog in (split.dialog(own.dialog), own.tampered and own.tampered.probe.dialog):
            if dialog:
                indices.append(own.dialog)
                dialogs.append(dialog)
    shown, rows = split.variants(indices, dialogs), iter(range(len(dialogs)))
    looks = looks_of(trained, shown)

    def next_panel(scored: int, scores: Sequence[np.ndarray]) -> Panel:
        t = first_scored(dialogs[row := next(rows)]) + scored
        return _panel(task, shown, row, t, *looks(row, t), [stage[scored] for stage in scores])

    return [
        Sample(
            title=task.title(split, index),
            scene=scene_of(task, split, split.dialog(index), photos),
            true=next_panel(scored, [stage[index] for stage in stages]),
            tampered=next_panel(scored, tampered.stages) if tampered else None,
            tampered_round=tampered.probe.tampered + 1 if tampered else 0,
        )
        for index, scored, tampered in chosen
    ]


def _panel(
    task: Task,
    split: Split,
    index: int,
    t: int,
    words: list[str],
    maps: Attention,
    stages: list[np.ndarray],
) -> Panel:
    dialog = split.dialog(index)
    known, texts = task.shown_round(split, dialog, t)
    pairs = zip(dialog.questions[:known], dialog.answers, strict=False)
    rows = [(split.caption_text(index), "")]
    rows += [
        (split.question_texts[question], split.answer_texts[answer]) for question, answer in pairs
    ]
    target = dialog.targets[t - first_scored(dialog)]
    by_row, by_word = _weights(maps.history, len(rows), t + 1), _weights(maps.words, len(words))
    return Panel(
        rows=[(*row, weight) for row, weight in zip(rows, by_row, strict=True)],
        words=list(zip(words, by_word, strict=True)),
        regions=[] if maps.regions is None else np.asarray(maps.regions).tolist(),
        stages=[_top(texts, scores[: len(texts)], target) for scores in stages],
        guess=int(stages[-1].argmax()) if task.object_boxes(dialog) else None,
    )


def _weights(weights: Any, count: int, attended: int | None = None) -> list[float | None]:
    known = [] if weights is None else weights[: attended or count].tolist()
    return known + [None] * (count - len(known))


def _top(texts: list[str], scores: np.ndarray, target: int) -> list[Ranked]:
    """Returns the best options, and the true one wherever it stands."""
    order = np.argsort(-scores, kind="stable").tolist()
    return [
        Ranked(rank, texts[option], option == target)
        for rank, option in enumerate(order, start=1)
        if rank <= TOP or option == target
    ]
