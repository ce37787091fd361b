"""Games with a changed history, for the report."""

from collections.abc import Iterator

import numpy as np

from hast_jax.core.padding import NONE
from hast_jax.data.split import Split
from hast_jax.tasks.probes import Probe, other_order
from hast_jax.tfds_builders.guesswhat_files import Game


def game_probes(
    split: Split, dialog: Game, scores: np.ndarray, rng: np.random.Generator
) -> Iterator[Probe]:
    def probe(kind: str, pairs: np.ndarray, answers: np.ndarray) -> Probe:
        changed = dialog._replace(questions=dialog.questions[pairs], answers=answers[pairs])
        return Probe(kind, changed, np.array([0]), np.array([0]))

    every, shares = np.arange(len(dialog.questions)), split.answer_shares
    yield probe("answers_withheld", every, np.full_like(dialog.answers, NONE))
    if len(every) > 1:
        yield probe("withheld", every[-1:], dialog.answers)
        yield probe("shuffled", other_order(len(every), rng), dialog.answers)
    for t in every.tolist():
        answers = dialog.answers.copy()
        answers[t] = np.where(np.arange(len(shares)) == answers[t], -1, shares).argmax()
        yield probe("tampered", every, answers)._replace(tampered=t)
