"""How a dialog is put to a published model."""

from collections.abc import Sequence
from typing import NamedTuple

from hast_jax.core import limits
from hast_jax.errors import UserError
from hast_jax.pretrained.chat_format import ChatFormat, Ids, as_sentence

ANSWER_TOKENS = 256  # A prompt leaves so many positions free, and a longer answer is cut.
# Forgetting one round in each turn would have the model read the whole dialog each time.
_FORGOTTEN_AT_ONCE = 8


class Question(NamedTuple):
    text: str
    caption: str
    history: Sequence[tuple[str, str]]


class Prompt(NamedTuple):
    ids: Ids
    forgotten_rounds: int


def turns_of(question: Question) -> list[str]:
    """Returns what the user and the model say in turn. The caption leads the first question."""
    turns = [turn for asked, said in question.history for turn in (asked, as_sentence(said))]
    turns.append(question.text)
    for turn in (question.caption, *turns):
        limits.require_at_most(len(turn), limits.TEXT_CHARACTERS, "characters of one text")
    return [f"{as_sentence(question.caption)} {turns[0]}".lstrip(), *turns[1:]]


def prompt_of(chat_format: ChatFormat, image_tokens: int, question: Question) -> Prompt:
    """A long dialog loses its oldest rounds."""
    history = question.history
    room = chat_format.positions - min(ANSWER_TOKENS, chat_format.positions // 2)
    for first in range(0, len(history) + _FORGOTTEN_AT_ONCE, _FORGOTTEN_AT_ONCE):
        turns = turns_of(question._replace(history=history[first:]))
        if len(ids := chat_format.prompt(turns, image_tokens)) <= room:
            return Prompt(ids, min(first, len(history)))
    raise UserError(
        f"The question, the caption and the image make {len(ids):,} tokens, and the model has "
        f"room for {room:,}. Shorten the text."
    )


def answer_ids(chat_format: ChatFormat, text: str) -> Ids:
    """Returns the ids of an answer and its end. It is cut as the model's own would be."""
    ids = chat_format.answer(as_sentence(text[: limits.TEXT_CHARACTERS]))
    return (*ids[:ANSWER_TOKENS], chat_format.end)
