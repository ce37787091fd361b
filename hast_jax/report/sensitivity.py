"""How far a model's scores fall when its history is changed."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from hast_jax.core.ranking import rank_of
from hast_jax.core.tallies import Tally
from hast_jax.data.split import Split
from hast_jax.evaluation.comparison import compare
from hast_jax.evaluation.split_scorer import Scoring
from hast_jax.tasks.probes import KINDS, Probe
from hast_jax.tasks.task import Task

_rank_of = jax.jit(rank_of)


class Outcome(NamedTuple):
    dialog: int  # its place in the split
    probe: Probe
    stages: list[np.ndarray]  # the scores [T, N] after each
    true_ranks: np.ndarray  # of the true answer in each round that counts
    probe_ranks: np.ndarray

    @property
    def advantages(self) -> np.ndarray:
        """Returns Eq. 10 with one adverse answer."""
        return 1 / self.true_ranks - 1 / self.probe_ranks


def first_scored(dialog: Any) -> int:
    """Returns the round that the dialog's first target belongs to. In a game that is the last."""
    return len(dialog.questions) - len(dialog.targets)


def true_ranks(dialogs: Sequence[Any], scores: np.ndarray) -> list[np.ndarray]:
    """Returns the rank of the true option in each round of each dialog."""
    targets, each = np.zeros(scores.shape[:2], np.int32), [dialog.targets for dialog in dialogs]
    for row, own in zip(targets, each, strict=True):
        row[: len(own)] = own.clip(0)
    ranks = np.asarray(_rank_of(scores, targets))
    return [row[: len(own)] for row, own in zip(ranks, each, strict=True)]


def run_probes(
    task: Task,
    split: Split,
    scores: np.ndarray,
    predict: Scoring,
    kinds: Collection[str] = tuple(KINDS),
) -> list[Outcome]:
    """Probes the split's first dialogs, as many as have `scores` [dialogs, T, N]."""
    rngs = map(np.random.default_rng, split.fingerprints())
    pairs = [
        (index, probe)
        for index, (own, rng) in enumerate(zip(scores, rngs, strict=False))
        for probe in task.probes(split, split.dialog(index), own, rng)
        if probe.kind in kinds
    ]
    if not pairs:
        return []
    changed = [probe.dialog for _, probe in pairs]
    stages = predict(split.variants([index for index, _ in pairs], changed))
    before = true_ranks([split.dialog(index) for index in range(len(scores))], scores)
    after = true_ranks(changed, stages[-1])
    return [
        Outcome(i, probe, [s[n] for s in stages], before[i][probe.original], after[n][probe.scored])
        for n, (i, probe) in enumerate(pairs)
    ]


def own_history_outcomes(
    task: Task, split: Split, true_stages: Sequence[np.ndarray], count: int, scoring: Scoring
) -> list[Outcome]:
    """Sets the model's own history against the true one, for the first `count` dialogs."""
    split, scores = split.subset(slice(count)), true_stages[-1][:count]
    known = [stage[:count].copy() for stage in true_stages]
    stages = task.own_history_scores([split], lambda splits: scoring(splits[0]), known)
    dialogs, outcomes = [split.dialog(index) for index in range(len(split))], []
    ranks = zip(true_ranks(dialogs, scores), true_ranks(dialogs, stages[-1]), strict=True)
    for index, (true, own) in enumerate(ranks):
        if len(later := np.arange(1, len(true))):
            probe = Probe("own", dialogs[index], later, later)
            outcomes.append(Outcome(index, probe, [s[index] for s in stages], true[1:], own[1:]))
    return outcomes


def probe_tallies(task: Task, outcomes: Sequence[Outcome], kind: str) -> tuple[Tally, Tally]:
    """Returns the task's metric on the same rounds, with the true history and with the probe's."""

    def tally(ranks: str) -> Tally:
        values: dict[int, list[int]] = {}
        for outcome in outcomes:
            if outcome.probe.kind == kind:
                values.setdefault(outcome.dialog, []).extend(getattr(outcome, ranks))
        return task.tallies(list(map(np.array, values.values())))[task.metric]

    return tally("true_ranks"), tally("probe_ranks")


def sensitivity(task: Task, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """Compares the two `probe_tallies` of each kind of probe."""
    results = {}
    for kind in (kind for kind in KINDS if any(o.probe.kind == kind for o in outcomes)):
        true, changed = probe_tallies(task, outcomes, kind)
        result = compare([true], [changed])
        results[kind] = {"true": result.pop("a"), "changed": result.pop("b"), **result}
    return results


def advantage_map(outcomes: Sequence[Outcome]) -> dict[tuple[int, int], float]:
    """Returns the mean advantage by tampered round t and later round t', counted from 1."""
    values: dict[tuple[int, int], list[float]] = {}
    for outcome in outcomes:
        probe = outcome.probe
        if probe.kind == "tampered":
            later = (1 + first_scored(probe.dialog) + probe.scored).tolist()
            for round_id, advantage in zip(later, outcome.advantages, strict=True):
                values.setdefault((probe.tampered + 1, round_id), []).append(advantage)
    return {pair: float(np.mean(own)) for pair, own in values.items()}
