"""A run's model, for conversations."""

import functools
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hast_jax.api.answer_pool import AnswerPool
from hast_jax.api.conversation import Conversation
from hast_jax.api.pictures import Pictures
from hast_jax.api.pretrained_model import TunedConversation
from hast_jax.api.rounds import REMEMBERED_TEXTS, RoundRunner
from hast_jax.api.run_conversation import RunConversation
from hast_jax.core.padding import pad_rows
from hast_jax.errors import UserError
from hast_jax.runs.trained_run import DataChoice, TrainedRun


def load(
    workdir: str | os.PathLike[str], phase: str = "", checkpoint: str = "best", **data: str
) -> Model:
    """Loads the model of a run or an export, by default the one that scored best on val."""
    return Model(workdir, phase, checkpoint, **data)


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
        if not self.run.task.gives_answers:
            raise UserError(
                f"{self.run.path} is a guesser, which answers no questions. "
                "`evaluate` and `report` show its guesses."
            )
        frozen = self.run.model.frozen
        self._tuned = frozen and frozen.with_merged(self.run.params)
        self._pictures = Pictures(self.run, DataChoice(**data), weights)
        # Options and history come back turn after turn, so each text is split only once.
        self._sentence = functools.lru_cache(REMEMBERED_TEXTS)(self._padded_ids)

    def conversation(
        self,
        image: Any = None,
        *,
        features: Any = None,
        boxes: Any = None,
        classes: Sequence[str] | None = None,
        image_id: int | str | None = None,
        split: str = "",
        caption: str | None = None,
        history: Iterable[tuple[str, str]] = (),
    ) -> Conversation:
        """Starts one about a photo, an array of regions x width, or a prepared dialog's image.

        `boxes` and `classes` go with `features`, and give each region's corners, from 0 to 1, and
        its class name.
        """
        given = sum(source is not None for source in (image, features, image_id))
        if given > 1 or (not given and self.run.record.features.width):
            raise UserError("A conversation needs one of an image, features and an image id.")
        picture, own_caption = None, ""
        if image is not None:
            picture = self._pictures.of_photo(image)
        elif features is not None:
            picture = self._pictures.of_features(features, boxes, classes)
        elif image_id is not None:
            picture, own_caption = self._pictures.of_id(image_id, split)
        caption = own_caption if caption is None else caption
        if self._tuned:
            return TunedConversation(self._tuned, picture and picture.features, caption, history)
        return RunConversation(self, picture, caption, history)

    @functools.cached_property
    def rounds(self) -> RoundRunner:
        return RoundRunner(self.run)

    @functools.cached_property
    def answers(self) -> AnswerPool:
        return AnswerPool.of(self.run)

    def words(self, text: str, pool: str) -> list[str]:
        """Returns what the model reads of one of the "captions", "questions" or "answers"."""
        record = self.run.record
        return record.tokenizer.split(text, pool)[: record.settings.data.length_of(pool)]

    def word_ids(self, texts: Iterable[str], pool: str) -> np.ndarray:
        rows = [self._sentence(text, pool) for text in texts]
        return np.array(rows, np.int32).reshape(-1, self.run.record.settings.data.length_of(pool))

    def _padded_ids(self, text: str, pool: str) -> np.ndarray:
        record = self.run.record
        ids = record.tokenizer.ids(self.words(text, pool)).tolist() or [record.tokenizer.unknown]
        return pad_rows(np.array(ids, np.int32), record.settings.data.length_of(pool))
