"""How far a model's scores fall when its history is changed."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from hast_jax.core.ranking import rank_of
from hast_jax.data.split import Split
from hast_jax.evaluation.comparison import compare
from hast_jax.tasks.probes import KINDS, Probe, probes_of
from hast_jax.tasks.visdial.metrics import Tally

_rank_of = jax.jit(rank_of)


class Outcome(NamedTuple):
    dialog: int  # its place in the split
    probe: Probe
    stages: list[np.ndarray]  # the scores [T, N] after each
    true_ranks: np.ndarray  # of the true answer in each round that counts
    probe_ranks: np.ndarray

    @property
    def advantages(self) -> np.ndarray:
        """Eq. 10 with one adverse answer."""
        return 1 / self.true_ranks - 1 / self.probe_ranks


def targets_of(dialog: Any) -> np.ndarray:
    return np.array([dialog.target]) if hasattr(dialog, "target") else dialog.targets


def true_ranks(dialogs: Sequence[Any], scores: np.ndarray) -> list[np.ndarray]:
    """The rank of the true option in each round of each dialog."""
    targets, each = np.zeros(scores.shape[:2], np.int32), list(map(targets_of, dialogs))
    for row, own in zip(targets, each, strict=True):
        row[: len(own)] = own.clip(0)
    ranks = np.asarray(_rank_of(scores, targets))
    return [row[: len(own)] for row, own in zip(ranks, each, strict=True)]


def run_probes(
    split: Split,
    scores: np.ndarray,
    predict: Callable[[Split], list[np.ndarray]],
    kinds: Collection[str] = tuple(KINDS),
) -> list[Outcome]:
    """For the split's first dialogs, as many as have `scores` [dialogs, T, N]."""
    pairs = [(i, probe) for i, own in enumerate(scores) for probe in probes_of(split, i, own)]
    pairs = [pair for pair in pairs if pair[1].kind in kinds]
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


def probe_tallies(outcomes: Sequence[Outcome], kind: str, games: bool) -> tuple[Tally, Tally]:
    """MRR or the error rate on the same rounds, with the true history and with the probe's."""

    def tally(ranks: str) -> Tally:
        values: dict[int, list[float]] = {}
        for outcome in outcomes:
            if outcome.probe.kind == kind:
                own = getattr(outcome, ranks)
                values.setdefault(outcome.dialog, []).extend(own > 1 if games else 1 / own)
        return Tally.of(values.values())

    return tally("true_ranks"), tally("probe_ranks")


def sensitivity(outcomes: Sequence[Outcome], games: bool) -> dict[str, Any]:
    """The two `probe_tallies` of each kind of probe, compared."""
    results = {}
    for kind in (kind for kind in KINDS if any(o.probe.kind == kind for o in outcomes)):
        true, changed = probe_tallies(outcomes, kind, games)
        result = compare([true], [changed])
        results[kind] = {"true": result.pop("a"), "changed": result.pop("b"), **result}
    return results


def advantage_map(outcomes: Sequence[Outcome], games: bool) -> dict[tuple[int, int], float]:
    """The mean advantage by tampered round t and later round t', from 1; in a game, its last."""
    values: dict[tuple[int, int], list[float]] = {}
    for outcome in outcomes:
        probe = outcome.probe
        if probe.kind == "tampered":
            later = [len(probe.dialog.questions)] if games else (probe.original + 1).tolist()
            for round_id, advantage in zip(later, outcome.advantages, strict=True):
                values.setdefault((probe.tampered + 1, round_id), []).append(advantage)
    return {pair: float(np.mean(own)) for pair, own in values.items()}
