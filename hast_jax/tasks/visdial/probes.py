"""Dialogs with a changed history, for the report."""

from collections.abc import Iterator

import numpy as np

from hast_jax.core.padding import NONE
from hast_jax.data.split import Split
from hast_jax.hast.advantage import says_the_same
from hast_jax.tasks.probes import Probe, other_order
from hast_jax.tfds_builders.dialogs import Dialog


def dialog_probes(
    split: Split, dialog: Dialog, scores: np.ndarray, rng: np.random.Generator
) -> Iterator[Probe]:
    # No probe reports NDCG, for which a chat model would have to rank all options of a round.
    dialog = dialog._replace(dense_rounds=dialog.dense_rounds[:0], relevances=dialog.relevances[:0])

    def probe(kind: str, rounds: np.ndarray, first_scored: int, answers: np.ndarray) -> Probe:
        options, targets = dialog.options[rounds], dialog.targets[rounds]
        options[:first_scored] = targets[:first_scored] = NONE
        said = {"questions": dialog.questions[rounds], "answers": answers[rounds]}
        changed = dialog._replace(options=options, targets=targets, **said)
        return Probe(kind, changed, np.arange(first_scored, len(rounds)), rounds[first_scored:])

    every = np.arange(len(dialog.questions))
    if len(every) > 1:
        yield probe("answers_withheld", every, 1, np.full_like(dialog.answers, NONE))
    for t in every[1:].tolist():
        yield probe("withheld", every[t : t + 1], 0, dialog.answers)
        if t > 1:
            yield probe("shuffled", np.append(other_order(t, rng), t), t, dialog.answers)
    for t in every[:-1].tolist():
        options = dialog.options[t]
        true = says_the_same(split.answer_words(options), split.answer_words(dialog.answers[t]))
        wrong = (options != NONE) & ~true
        if wrong.any():
            answers = dialog.answers.copy()
            answers[t] = options[wrong][scores[t, : len(options)][wrong].argmax()]
            yield probe("tampered", every, t + 1, answers)._replace(tampered=t)
