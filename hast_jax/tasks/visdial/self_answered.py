"""Dialogs whose history holds the model's own answers, and the mark that tells it so."""

from collections.abc import Sequence

import numpy as np

from hast_jax.core.padding import PAD
from hast_jax.data.batch import BatchLayout
from hast_jax.tfds_builders.dialogs import Dialog


class SelfAnswered(Dialog):
    """Its `answers` are the model's. Its options and targets are still the file's."""

    @classmethod
    def of(cls, dialog: Dialog, choices: Sequence[int] | np.ndarray) -> SelfAnswered:
        rounds = len(dialog.questions)
        return cls(*dialog)._replace(answers=dialog.options[np.arange(rounds), choices[:rounds]])


def marked_answers(answers: np.ndarray, own: np.ndarray, layout: BatchLayout) -> np.ndarray:
    """Ends the `answers` [..., L] that are `own` [...] with the start id, which no text has.

    The mark takes the place of the last word of an answer that is as long as allowed.
    """
    if not layout.marks_own_answers:
        return answers
    length = answers.shape[-1]
    ends = np.count_nonzero(answers, axis=-1, keepdims=True).clip(max=length - 1)
    marked = (np.arange(length) == ends) & own[..., None] & (answers[..., :1] != PAD)
    return np.where(marked, layout.packer.tokenizer.start, answers)
