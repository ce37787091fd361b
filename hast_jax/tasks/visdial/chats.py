"""VisDial's dialogs as the texts that a published chat model reads."""

from hast_jax.core.padding import NONE
from hast_jax.data.split import Split
from hast_jax.models.language.chat_rows import Exchanges
from hast_jax.models.language.prompts import Question, answer_ids, prompt_of
from hast_jax.pretrained.chat_format import ChatFormat, as_sentence


def questions_of(split: Split, index: int, withhold: str = "") -> list[Question]:
    """Returns each round's question, with what the model is shown before it."""
    dialog, caption = split.dialog(index), split.caption_text(index)
    asked = [as_sentence(split.question_texts[own], "?") for own in dialog.questions]
    heard = [
        "" if own == NONE or withhold == "answers" else split.answer_texts[own]
        for own in dialog.answers
    ]
    pairs = [] if withhold == "history" else list(zip(asked, heard, strict=True))
    return [Question(text, caption, pairs[:t]) for t, text in enumerate(asked)]


def exchanges_of(split: Split, index: int, chat_format: ChatFormat) -> Exchanges:
    """Returns the ids of the prompt and the true answer, for each round that has one."""
    dialog, exchanges = split.dialog(index), {}
    for t, question in enumerate(questions_of(split, index)):
        if dialog.targets[t] != NONE:
            prompt = prompt_of(chat_format, split.images.regions if split.images else 0, question)
            true = split.answer_texts[dialog.options[t, dialog.targets[t]]]
            exchanges[t] = prompt.ids, answer_ids(chat_format, true)
    return exchanges
