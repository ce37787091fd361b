"""A run's model, for conversations."""

import functools
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from hast_jax.api.answer_pool import AnswerPool
from hast_jax.api.conversation import Conversation
from hast_jax.api.pictures import Pictures
from hast_jax.api.rounds import RoundRunner
from hast_jax.core import limits
from hast_jax.errors import UserError
from hast_jax.models.text.lstm.plan import pad_rows
from hast_jax.runs.trained_run import DataChoice, TrainedRun
from hast_jax.text.tokenizer import UNKNOWN
from hast_jax.text.words import tokenize, tokenize_question


class Model:
    """Keeps its compiled functions, so only the first turn of its first conversation is slow."""

    def __init__(
        self,
        workdir: str | os.PathLike[str],
        phase: str = "",
        checkpoint: str = "best",
        weights: str = "",
        **data: str,
    ) -> None:
        self.run = TrainedRun.load(workdir, phase, checkpoint)
        if self.run.record.settings.data.games:
            raise UserError(
                f"{self.run.path} is a GuessWhat?! guesser, which answers no questions. "
                "`evaluate` and `report` show its guesses."
            )
        self.rounds = RoundRunner(self.run)
        self._pictures = Pictures(self.run, DataChoice(**data), weights)

    def conversation(
        self,
        image: Any = None,
        *,
        features: Any = None,
        image_id: int | None = None,
        split: str = "",
        caption: str | None = None,
        history: Iterable[tuple[str, str]] = (),
    ) -> Conversation:
        """About a photo, an array of regions x width, or the image of a prepared dialog."""
        given = sum(source is not None for source in (image, features, image_id))
        if given > 1 or (not given and self.run.record.features.width):
            raise UserError("A conversation needs one of an image, features and an image id.")
        picture, own_caption = None, ""
        if image is not None:
            picture = self._pictures.of_photo(image)
        elif features is not None:
            picture = self._pictures.of_features(features)
        elif image_id is not None:
            picture, own_caption = self._pictures.of_id(int(image_id), split)
        return Conversation(self, picture, own_caption if caption is None else caption, history)

    @functools.cached_property
    def answers(self) -> AnswerPool:
        return AnswerPool.of(self.run)

    def words(self, text: str, pool: str) -> list[str]:
        """What the model reads of one of "captions", "questions" or "answers", as in training."""
        split_words = tokenize_question if pool == "questions" else tokenize
        cap = self.run.record.settings.data.length_of(pool)
        return split_words(text[: limits.TEXT_CHARACTERS])[:cap]

    def word_ids(self, texts: Iterable[str], pool: str) -> np.ndarray:
        cap, ids = self.run.record.settings.data.length_of(pool), self.run.record.vocabulary.ids
        sentences = (ids(self.words(text, pool)) for text in texts)
        rows = [pad_rows(row if len(row) else np.array([UNKNOWN]), cap) for row in sentences]
        return np.array(rows, np.int32).reshape(-1, cap)
