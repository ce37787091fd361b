"""Conversations with a published model, which needs no run and no data."""

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from PIL import Image

from hast_jax.api.conversation import Answer, Conversation
from hast_jax.extraction.idefics3 import Idefics3
from hast_jax.extraction.photos import users_photo
from hast_jax.models.language.cached_text import CachedText
from hast_jax.models.language.language_model import LanguageModel
from hast_jax.models.language.prompts import ANSWER_TOKENS, Question, answer_ids, prompt_of
from hast_jax.models.layers.arithmetic import Arithmetic
from hast_jax.pretrained.chat_format import ChatFormat, Ids, as_sentence
from hast_jax.pretrained.chat_model import DEFAULT_MODEL, ChatModel

_CUT = "\N{HORIZONTAL ELLIPSIS}"


def load_pretrained(model: str | os.PathLike[str] = DEFAULT_MODEL) -> PretrainedModel:
    """Loads a model of the Idefics3 or Llama family, by its Hugging Face name or from a folder."""
    return PretrainedModel(os.fspath(model))


class PretrainedModel:
    def __init__(self, name: str) -> None:
        self._published = ChatModel.find(name, option="--model")
        self._arithmetic = Arithmetic.of("auto", "auto")
        on_host = LanguageModel.of(ChatFormat(self._published), self._arithmetic)
        self.language_model: LanguageModel = jax.device_put(on_host)

    def conversation(
        self,
        image: Any = None,
        *,
        caption: str | None = None,
        history: Iterable[tuple[str, str]] = (),
    ) -> FreeConversation:
        """Starts one about a file or a Pillow image, or else about the caption alone."""
        tokens = None if image is None else self.look_at(users_photo(image))
        return FreeConversation(self.language_model, tokens, caption or "", history)

    def look_at(self, photo: Image.Image) -> jax.Array:
        """Returns the image tokens of an upright RGB photo, while they are still computed."""
        backbone, regions = self._sight
        return regions(np.asarray(backbone.resized(photo))[None], None)[0][0]

    @functools.cached_property
    def _sight(self) -> tuple[Idefics3, Callable[..., Any]]:
        backbone = Idefics3(self._published, self._arithmetic)
        params = jax.device_put(backbone.load())
        return backbone, functools.partial(jax.jit(backbone.regions), params)


class FreeConversation(Conversation):
    """The model answers in its own words, and takes the likeliest token at each step."""

    def __init__(
        self, model: LanguageModel, image: Any, caption: str, history: Iterable[tuple[str, str]]
    ) -> None:
        super().__init__(caption, history)
        self.forgotten_rounds = 0  # The last question was read without so many of the oldest.
        self._format, self._text = model.format, CachedText(model, image)
        self._image_tokens = 0 if image is None else len(image)

    def stream(self, question: str) -> Iterator[str]:
        """Yields the answer piece by piece. Once it is whole, it joins the history."""
        return self._pieces(question, self._prompt(question))

    def _pieces(self, question: str, prompt: Ids) -> Iterator[str]:
        shown = ""
        for answer in self._growing(prompt):
            # A character may take several tokens, and decodes to this mark until the last.
            text = answer.text.rstrip("\N{REPLACEMENT CHARACTER}")
            if len(text) > len(shown):
                yield text[len(shown) :]
                shown = text
        yield answer.text[len(shown) :]
        self.history.append((question, answer.text))

    def _answers(self, question: str, top: int) -> list[Answer]:
        *_, answer = self._growing(self._prompt(question))
        return [answer]

    def _scores(self, question: str, candidates: Sequence[str]) -> np.ndarray:
        answers = [answer_ids(self._format, text) for text in candidates]
        return self._text.likelihoods([(self._prompt(question), answers)])[0]

    def _prompt(self, question: str) -> Ids:
        history = [(self._spelt(asked), said) for asked, said in self.history]
        asked = Question(self._spelt(question), self.caption, history)
        prompt = prompt_of(self._format, self._image_tokens, asked)
        self.forgotten_rounds = prompt.forgotten_rounds
        return prompt.ids

    def _spelt(self, question: str) -> str:
        """A published model reads questions as they are typed, since they may be requests."""
        return question

    def _growing(self, prompt: Ids) -> Iterator[Answer]:
        """Yields the answer after each token. One that does not end in time is marked as cut."""
        chat_format, ids, score, text = self._format, [], 0.0, ""
        for token, own in itertools.islice(self._text.greedy(prompt), ANSWER_TOKENS):
            ids.append(token)
            text, score = chat_format.text(ids).strip(), score + own
            yield Answer(text, math.exp(score), score)
            if token in chat_format.special:
                return
        yield Answer(text + _CUT, math.exp(score), score)


class TunedConversation(FreeConversation):
    """A `vlm` run's model reads questions as its training wrote them."""

    def _spelt(self, question: str) -> str:
        return as_sentence(question, "?")
