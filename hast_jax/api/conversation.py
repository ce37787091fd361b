"""A dialog about one image, which the user asks on and may correct."""

import abc
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from hast_jax.errors import UserError


class Answer(NamedTuple):
    text: str
    probability: float
    score: float


class OwnAnswer(str):
    """In a history, it is an answer that the model gave and that nobody has corrected."""

    __slots__ = ()


class AttentionMaps(NamedTuple):
    """Weights that sum to 1, or None where the encoder has no such attention."""

    regions: np.ndarray | None  # [R], with the conversation's `boxes`
    history: np.ndarray | None  # over the caption and each earlier round
    words: list[tuple[str, float]] | None  # of the question


class Conversation(abc.ABC):
    """`caption` and `history`, a list of (question, answer), may be changed at any time."""

    boxes: np.ndarray | None = None

    def __init__(self, caption: str, history: Iterable[tuple[str, str]]) -> None:
        self.caption, self.history = caption, list(history)

    def ask(self, question: str, top: int = 5) -> list[Answer]:
        """Returns the best answers. The first joins the history."""
        answers = self.answers(question, top)
        self.history.append((question, OwnAnswer(answers[0].text)))
        return answers

    def answers(self, question: str, top: int = 5) -> list[Answer]:
        """Returns the best answers, and leaves the history as it is."""
        if top < 1:
            raise UserError(f"top must be at least 1, not {top}.")
        return self._answers(question, top)

    def correct(self, round_id: int, answer: str) -> None:
        """Replaces the answer of that round, counted from 1."""
        if not 1 <= round_id <= len(self.history):
            raise UserError(f"There is no round {round_id}; {len(self.history)} were asked.")
        # An own answer that the user confirms is as good as theirs.
        confirmed = str(answer) if isinstance(answer, OwnAnswer) else answer
        self.history[round_id - 1] = self.history[round_id - 1][0], confirmed

    def scores(self, question: str, candidates: Sequence[str]) -> np.ndarray:
        """Returns each candidate's score after the last stage, as `evaluate` computes it."""
        if isinstance(candidates, str) or not len(candidates):
            raise UserError("The candidates must be a list of at least one answer.")
        # The re-ranker's shortlist breaks ties by position, which must not be the caller's.
        order = _order_by_text(candidates)
        return self._scores(question, [candidates[index] for index in order])[order.argsort()]

    def rank(self, question: str, candidates: Sequence[str]) -> list[Answer]:
        """Returns all candidates, best first."""
        scores, order = self.scores(question, candidates), _order_by_text(candidates)
        texts, scores = [candidates[index] for index in order], scores[order]
        return best_answers(texts, softmax(scores), scores, len(scores))

    def attention(self, question: str) -> AttentionMaps:
        return AttentionMaps(None, None, None)

    @abc.abstractmethod
    def _answers(self, question: str, top: int) -> list[Answer]: ...

    @abc.abstractmethod
    def _scores(self, question: str, candidates: Sequence[str]) -> np.ndarray: ...


def _order_by_text(texts: Sequence[str]) -> np.ndarray:
    return np.array(sorted(range(len(texts)), key=texts.__getitem__))


def highest(scores: np.ndarray, count: int) -> np.ndarray:
    """Returns the places of the highest scores, best first, with ties by position."""
    count = min(count, len(scores))
    high = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return high[np.argsort(-scores[high], kind="stable")][:count]


def best_answers(
    texts: Sequence[str], chances: np.ndarray, scores: np.ndarray, top: int
) -> list[Answer]:
    return [Answer(texts[i], float(chances[i]), float(scores[i])) for i in highest(scores, top)]
