"""How a dialog is put to a published model."""

from collections.abc import Sequence
from typing import NamedTuple

from hast_jax.core import limits
from hast_jax.errors import UserError
from hast_jax.models.language.language_model import LanguageModel
from hast_jax.pretrained.chat_format import Ids

ANSWER_TOKENS = 256  # A prompt leaves so many positions free, and a longer answer is cut.
# Forgetting one round in each turn would have the model read the whole dialog each time.
_FORGOTTEN_AT_ONCE = 8


class Prompt(NamedTuple):
    ids: Ids
    forgotten_rounds: int


def prompt_of(
    model: LanguageModel,
    with_image: bool,
    caption: str,
    history: Sequence[tuple[str, str]],
    question: str,
) -> Prompt:
    """The caption leads the first question. A long dialog loses its oldest rounds."""
    room = model.positions - min(ANSWER_TOKENS, model.positions // 2)
    image_tokens = model.image_tokens.count if with_image and model.image_tokens else 0
    for first in range(0, len(history) + _FORGOTTEN_AT_ONCE, _FORGOTTEN_AT_ONCE):
        turns = [turn for asked, said in history[first:] for turn in (asked, as_sentence(said))]
        turns.append(question)
        for turn in (caption, *turns):
            limits.require_at_most(len(turn), limits.TEXT_CHARACTERS, "characters of one text")
        turns[0] = f"{as_sentence(caption)} {turns[0]}".lstrip()
        if len(ids := model.format.prompt(turns, image_tokens)) <= room:
            return Prompt(ids, min(first, len(history)))
    raise UserError(
        f"The question, the caption and the image make {len(ids):,} tokens, and the model has "
        f"room for {room:,}. Shorten the text."
    )


def answer_ids(model: LanguageModel, texts: Sequence[str]) -> list[Ids]:
    """Returns the ids of candidate answers, which are cut as the model's own would be."""
    sentences = [as_sentence(text[: limits.TEXT_CHARACTERS]) for text in texts]
    return [ids[:ANSWER_TOKENS] for ids in model.format.answers(sentences)]


def as_sentence(text: str, mark: str = ".") -> str:
    """Writes text as chat models do, with a capital and an end mark. VisDial has neither."""
    text = text.strip()
    return text[:1].upper() + text[1:] + mark * text[-1:].isalnum()
