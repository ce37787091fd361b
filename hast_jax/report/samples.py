"""Dialogs to show: the true history beside a tampered one, with attention and the top answers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from hast_jax.data.split import Split
from hast_jax.extraction.photos import PhotoFile
from hast_jax.models.encoders.base import Attention
from hast_jax.models.layers.arithmetic import computed_as
from hast_jax.models.network import Params
from hast_jax.report.scenery import Scene, scene_of
from hast_jax.report.sensitivity import Outcome, targets_of
from hast_jax.runs.trained_run import TrainedRun
from hast_jax.tasks.visdial.batching import make_batch
from hast_jax.text.tokenizer import PAD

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
    image_id: int
    scene: Scene
    tampered_round: int  # from 1
    true: Panel
    tampered: Panel


def samples(
    trained: TrainedRun,
    split: Split,
    stages: Sequence[np.ndarray],
    outcomes: Sequence[Outcome],
    count: int,
    photos: Mapping[int, PhotoFile],
) -> list[Sample]:
    """The split's first dialogs, each where one wrong answer harms a later round most."""
    by_dialog: dict[int, list[Outcome]] = {}
    for outcome in outcomes:
        if outcome.probe.kind == "tampered":
            by_dialog.setdefault(outcome.dialog, []).append(outcome)
    worst = [max(own, key=lambda o: o.advantages.max()) for own in by_dialog.values()][:count]
    if not worst:
        return []
    indices = [outcome.dialog for outcome in worst for _ in range(2)]
    dialogs = [d for outcome in worst for d in (split.dialog(outcome.dialog), outcome.probe.dialog)]
    shown = split.variants(indices, dialogs)
    batch = make_batch(shown, range(len(shown)), len(shown), trained.model.dialogs_layout())

    @jax.jit
    def attend(params: Params) -> Any:
        with computed_as(trained.model.settings):
            return trained.model.apply({"params": params}, batch, method="attention")

    maps, words = jax.device_get((attend(trained.params), batch.dialogs.questions.tokens()))

    def panel(row: int, scored: int, scores: list[np.ndarray]) -> Panel:
        t = len(dialogs[row].questions) - 1 if split.games else scored
        own = Attention(*(None if part is None else part[row, t] for part in maps))
        read = [trained.record.vocabulary.words[word] for word in words[row, t] if word != PAD]
        return _panel(shown, row, t, read, own, [stage[scored] for stage in scores])

    results = []
    for row, outcome in zip(range(0, len(shown), 2), worst, strict=True):
        scored = int(outcome.probe.scored[outcome.advantages.argmax()])
        true = panel(row, scored, [stage[outcome.dialog] for stage in stages])
        panels = true, panel(row + 1, scored, outcome.stages)
        scene = scene_of(split, dialogs[row], photos)
        results.append(Sample(dialogs[row].image_id, scene, outcome.probe.tampered + 1, *panels))
    return results


def _panel(
    split: Split, index: int, t: int, words: list[str], maps: Attention, stages: list[np.ndarray]
) -> Panel:
    dialog = split.dialog(index)
    pairs = zip(dialog.questions[: t + split.games], dialog.answers, strict=False)
    rows = [(split.caption_text(index), "")]
    rows += [
        (split.question_texts[question], split.answer_texts[answer]) for question, answer in pairs
    ]
    if split.games:
        texts = [f"object {n + 1}, category {c}" for n, c in enumerate(dialog.categories.tolist())]
    else:
        texts = [
            split.answer_texts[option] for option in dialog.options[t, : dialog.option_counts[t]]
        ]
    target = targets_of(dialog)[0 if split.games else t]
    by_row, by_word = _weights(maps.history, len(rows), t + 1), _weights(maps.words, len(words))
    return Panel(
        rows=[(*row, weight) for row, weight in zip(rows, by_row, strict=True)],
        words=list(zip(words, by_word, strict=True)),
        regions=[] if maps.regions is None else np.asarray(maps.regions).tolist(),
        stages=[_top(texts, scores[: len(texts)], target) for scores in stages],
        guess=int(stages[-1].argmax()) if split.games else None,
    )


def _weights(weights: Any, count: int, attended: int | None = None) -> list[float | None]:
    known = [] if weights is None else weights[: attended or count].tolist()
    return known + [None] * (count - len(known))


def _top(texts: list[str], scores: np.ndarray, target: int) -> list[Ranked]:
    """With the true one, wherever it stands."""
    order = np.argsort(-scores, kind="stable").tolist()
    return [
        Ranked(rank, texts[option], option == target)
        for rank, option in enumerate(order, start=1)
        if rank <= TOP or option == target
    ]
