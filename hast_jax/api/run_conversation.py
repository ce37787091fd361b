"""A conversation with a run's model, which reads region features."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import softmax

from hast_jax.api.conversation import (
    Answer,
    AttentionMaps,
    Conversation,
    OwnAnswer,
    best_answers,
    highest,
)
from hast_jax.api.rounds import Round
from hast_jax.core import limits
from hast_jax.data.batching import padded_regions
from hast_jax.tasks.visdial.self_answered import marked_answers
from hast_jax.tfds_builders.feature_files import Image

if TYPE_CHECKING:
    from hast_jax.api.model import Model

BEAM_WIDTH = 15
REGIONS_STEP = 36  # Images are padded to a multiple, so that few of them compile anew.


class RunConversation(Conversation):
    def __init__(
        self, model: Model, image: Image | None, caption: str, history: Iterable[tuple[str, str]]
    ) -> None:
        super().__init__(caption, history)
        self.boxes = image.boxes if image and len(image.boxes) else None
        self._model, self._regions = model, None
        if image:
            count, width = image.features.shape
            shape = 1, count + -count % REGIONS_STEP, width
            self._regions = padded_regions([image], shape, model.rounds.layout)

    def _answers(self, question: str, top: int) -> list[Answer]:
        generative = self._model.run.model.scorer.generative
        return (self._generated if generative else self._retrieved)(self._round(question), top)

    def _scores(self, question: str, candidates: Sequence[str]) -> np.ndarray:
        rounds, round_ = self._model.rounds, self._round(question)
        words = self._model.word_ids(candidates, "answers")
        return rounds.final_scores(round_, words, rounds.first_scores(round_, words))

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
        answers = [answer for _, answer in self.history]
        own = np.array([isinstance(answer, OwnAnswer) for answer in answers], bool)
        return self._model.rounds.encode(
            self._regions,
            ids([self.caption], "captions")[0],
            ids([*(asked for asked, _ in self.history), question], "questions"),
            marked_answers(ids(answers, "answers"), own, self._model.rounds.layout),
        )

    def _retrieved(self, round_: Round, top: int) -> list[Answer]:
        """Probabilities are over all training answers, or with two stages the re-ranked ones."""
        model, pool = self._model, self._model.answers
        first = model.rounds.vector_scores(round_, pool.vectors)
        if not model.run.reranks:
            return best_answers(pool.texts, softmax(first), first, top)
        kept = highest(first, model.run.record.settings.model.rerank_top)
        scores = model.rounds.final_scores(round_, pool.words[kept], first[kept])
        return best_answers([pool.texts[index] for index in kept], softmax(scores), scores, top)

    def _generated(self, round_: Round, top: int) -> list[Answer]:
        """Probabilities are the decoder's, or with two stages over the beams."""
        run = self._model.run
        steps = run.record.settings.data.answer_length
        words, scores = self._model.rounds.search(round_, BEAM_WIDTH, steps)
        texts = list(map(run.record.tokenizer.text, words))
        return best_answers(texts, softmax(scores) if run.reranks else np.exp(scores), scores, top)
