"""Scores dialogs as in real use, where each round sees the model's own earlier first choices.

Going round by round would take a pass over the dialogs for every round. Here a pass scores all
rounds on a guess at the history, and its first choices are the next guess. A round depends only on
earlier ones, so the rounds up to a dialog's first wrong guess are final. A pass takes only the
dialogs that have not settled.
"""

from collections.abc import Callable, Sequence

import numpy as np

from hast_jax.core.padding import NONE
from hast_jax.data.split import Split
from hast_jax.errors import UserError
from hast_jax.tasks.visdial.self_answered import SelfAnswered
from hast_jax.tfds_builders.dialogs import Dialog


def own_history_scores(
    splits: Sequence[Split],
    score: Callable[[Sequence[Split]], list[np.ndarray]],
    known: list[np.ndarray] | None = None,
) -> list[np.ndarray]:
    """Returns the scores [dialogs, T, N] after each stage.

    `splits` has the same dialogs for each member of an ensemble, and `score` takes such a list.
    `known` are the scores under the true history, if the caller has them. They are overwritten.
    """
    dialogs = [[split.dialog(index) for index in range(len(split))] for split in splits]
    if not all(dialog.option_counts.all() for dialog in dialogs[0]):
        raise UserError("A model can give its own answers only if every round has options.")
    # The true history only suggests the first guess. Even where the model chooses a true answer,
    # it may read that answer otherwise as its own, so only the first round's scores are final.
    stages = known or score(splits)
    guess = np.full(stages[0].shape[:2], NONE)
    heard_later = np.arange(guess.shape[1]) < splits[0].lengths[:, None] - 1
    while (wrong := (guess != (choices := stages[-1].argmax(axis=-1))) & heard_later).any():
        guess, final = choices, wrong.argmax(axis=1) + 1
        unsettled = np.flatnonzero(wrong.any(axis=1)).tolist()
        variants = [
            split.variants(unsettled, [_replayed(own[i], guess[i], final[i]) for i in unsettled])
            for split, own in zip(splits, dialogs, strict=True)
        ]
        for stage, scores in zip(stages, score(variants), strict=True):
            for index, new in zip(unsettled, scores, strict=True):
                stage[index, final[index] : len(new)] = new[final[index] :]
    return stages


def _replayed(dialog: Dialog, choices: np.ndarray, final: int) -> Dialog:
    """Makes `choices` the answers. The first `final` rounds lose their options, to save work."""
    rounds = np.arange(len(dialog.questions))
    return SelfAnswered.of(dialog, choices)._replace(
        options=np.where(rounds[:, None] < final, NONE, dialog.options),
        targets=np.where(rounds < final, NONE, dialog.targets),
    )
