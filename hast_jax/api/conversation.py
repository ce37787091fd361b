"""A dialog about one image, which the user asks on and may correct."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import softmax

from hast_jax.api.rounds import Round
from hast_jax.core import limits
from hast_jax.data.batching import padded_regions
from hast_jax.errors import UserError
from hast_jax.tfds_builders.feature_files import Image

if TYPE_CHECKING:
    from hast_jax.api.model import Model

BEAM_WIDTH = 15
REGIONS_STEP = 36  # Images are padded to a multiple, so that few of them compile anew.


class Answer(NamedTuple):
    text: str
    probability: float
    score: float


class AttentionMaps(NamedTuple):
    """Weights that sum to 1, or None where the encoder has no such attention."""

    regions: np.ndarray | None  # [R], with the conversation's `boxes`
    history: np.ndarray | None  # over the caption and each earlier round
    words: list[tuple[str, float]] | None  # of the question


class Conversation:
    """`caption` and `history`, a list of (question, answer), may be changed at any time."""

    def __init__(
        self, model: Model, image: Image | None, caption: str, history: Iterable[tuple[str, str]]
    ) -> None:
        self.caption, self.history = caption, list(history)
        self.boxes = image.boxes if image and len(image.boxes) else None
        self._model, self._regions = model, None
        if image:
            count, width = image.features.shape
            shape = 1, count + -count % REGIONS_STEP, width
            self._regions = padded_regions([image], shape, model.rounds.layout)

    def ask(self, question: str, top: int = 5) -> list[Answer]:
        """Returns the best answers. The first joins the history."""
        answers = self.answers(question, top)
        self.history.append((question, answers[0].text))
        return answers

    def answers(self, question: str, top: int = 5) -> list[Answer]:
        """Returns the best answers, and leaves the history as it is."""
        if top < 1:
            raise UserError(f"top must be at least 1, not {top}.")
        generative = self._model.run.model.scorer.generative
        return (self._generated if generative else self._retrieved)(self._round(question), top)

    def correct(self, round_id: int, answer: str) -> None:
        """Replaces the answer of that round, counted from 1."""
        if not 1 <= round_id <= len(self.history):
            raise UserError(f"There is no round {round_id}; {len(self.history)} were asked.")
        self.history[round_id - 1] = self.history[round_id - 1][0], answer

    def scores(self, question: str, candidates: Sequence[str]) -> np.ndarray:
        """Returns each candidate's score after the last stage, as `evaluate` computes it."""
        if isinstance(candidates, str) or not len(candidates):
            raise UserError("The candidates must be a list of at least one answer.")
        rounds, round_ = self._model.rounds, self._round(question)
        # The re-ranker's shortlist breaks ties by position, which must not be the caller's.
        order = _order_by_text(candidates)
        words = self._model.word_ids(candidates, "answers")[order]
        scores = rounds.final_scores(round_, words, rounds.first_scores(round_, words))
        return scores[order.argsort()]

    def rank(self, question: str, candidates: Sequence[str]) -> list[Answer]:
        """Returns all candidates, best first."""
        scores, order = self.scores(question, candidates), _order_by_text(candidates)
        texts, scores = [candidates[index] for index in order], scores[order]
        return _best(texts, softmax(scores), scores, len(scores))

    def attention(self, question: str) -> AttentionMaps:
        maps = self._round(question).encoding.attention
        regions, history, by_word = (
            None if part is None else np.asarray(part)[0, 0] for part in maps
        )
        words = self._model.run.record.tokenizer.shown(self._model.words(question, "questions"))
        return AttentionMaps(
            regions[self._regions.mask[0]] if regions is not None and self._regions else None,
            None if history is None else history[: 1 + len(self.history)],
            None if by_word is None else list(zip(words, by_word.tolist(), strict=False)),
        )

    def _round(self, question: str) -> Round:
        limits.require_at_most(1 + len(self.history), limits.ROUNDS, "rounds")
        ids = self._model.word_ids
        return self._model.rounds.encode(
            self._regions,
            ids([self.caption], "captions")[0],
            ids([*(asked for asked, _ in self.history), question], "questions"),
            ids([answer for _, answer in self.history], "answers"),
        )

    def _retrieved(self, round_: Round, top: int) -> list[Answer]:
        """Probabilities are over all training answers, or with two stages the re-ranked ones."""
        model, pool = self._model, self._model.answers
        first = model.rounds.vector_scores(round_, pool.vectors)
        if not model.run.reranks:
            return _best(pool.texts, softmax(first), first, top)
        kept = _highest(first, model.run.record.settings.model.rerank_top)
        scores = model.rounds.final_scores(round_, pool.words[kept], first[kept])
        return _best([pool.texts[index] for index in kept], softmax(scores), scores, top)

    def _generated(self, round_: Round, top: int) -> list[Answer]:
        """Probabilities are the decoder's, or with two stages over the beams."""
        run = self._model.run
        steps = run.record.settings.data.answer_length
        words, scores = self._model.rounds.search(round_, BEAM_WIDTH, steps)
        texts = list(map(run.record.tokenizer.text, words))
        return _best(texts, softmax(scores) if run.reranks else np.exp(scores), scores, top)


def _order_by_text(texts: Sequence[str]) -> np.ndarray:
    return np.array(sorted(range(len(texts)), key=texts.__getitem__))


def _highest(scores: np.ndarray, count: int) -> np.ndarray:
    """Returns the places of the highest scores, best first, with ties by position."""
    count = min(count, len(scores))
    high = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return high[np.argsort(-scores[high], kind="stable")][:count]


def _best(texts: Sequence[str], chances: np.ndarray, scores: np.ndarray, top: int) -> list[Answer]:
    return [Answer(texts[i], float(chances[i]), float(scores[i])) for i in _highest(scores, top)]
