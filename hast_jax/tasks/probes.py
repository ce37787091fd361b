"""Dialogs with their history changed, to see how much a model's answers rest on it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hast_jax.data.split import Split
from hast_jax.hast.advantage import says_the_same
from hast_jax.tfds_builders.guesswhat_files import Game
from hast_jax.tfds_builders.records import NONE
from hast_jax.tfds_builders.visdial_files import Dialog

KINDS = {
    "withheld": "History withheld",
    "answers_withheld": "Its answers withheld",
    "shuffled": "Its rounds shuffled",
    "tampered": "One answer tampered",
}


class Probe(NamedTuple):
    kind: str
    dialog: Any
    scored: np.ndarray  # its rounds that count; a game has the one round 0
    original: np.ndarray  # which rounds of the true dialog those are
    tampered: int = NONE  # the round whose answer is wrong


def probes_of(split: Split, index: int, scores: np.ndarray) -> Iterator[Probe]:
    """`scores` [T, N] are the model's under the true history."""
    rng, dialog = np.random.default_rng(split.fingerprints()[index]), split.dialog(index)
    if split.games:
        return _game_probes(dialog, split.answer_shares, rng)
    return _dialog_probes(dialog, scores, split, rng)


def _dialog_probes(
    dialog: Dialog, scores: np.ndarray, split: Split, rng: np.random.Generator
) -> Iterator[Probe]:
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
            yield probe("shuffled", np.append(_other_order(t, rng), t), t, dialog.answers)
    for t in every[:-1].tolist():
        options = dialog.options[t]
        true = says_the_same(split.answer_words(options), split.answer_words(dialog.answers[t]))
        wrong = (options != NONE) & ~true
        if wrong.any():
            answers = dialog.answers.copy()
            answers[t] = options[wrong][scores[t, : len(options)][wrong].argmax()]
            yield probe("tampered", every, t + 1, answers)._replace(tampered=t)


def _game_probes(game: Game, shares: np.ndarray, rng: np.random.Generator) -> Iterator[Probe]:
    def probe(kind: str, pairs: np.ndarray, answers: np.ndarray) -> Probe:
        changed = game._replace(questions=game.questions[pairs], answers=answers[pairs])
        return Probe(kind, changed, np.array([0]), np.array([0]))

    every = np.arange(len(game.questions))
    yield probe("answers_withheld", every, np.full_like(game.answers, NONE))
    if len(every) > 1:
        yield probe("withheld", every[-1:], game.answers)
        yield probe("shuffled", _other_order(len(every), rng), game.answers)
    for t in every.tolist():
        answers = game.answers.copy()
        answers[t] = np.where(np.arange(len(shares)) == answers[t], -1, shares).argmax()
        yield probe("tampered", every, answers)._replace(tampered=t)


def _other_order(count: int, rng: np.random.Generator) -> np.ndarray:
    order = rng.permutation(count)
    return np.roll(order, 1) if np.array_equal(order, np.arange(count)) else order
