"""Turns dialogs that are written out as text into the official records, which index pools."""

from typing import Any

import numpy as np

from hast_jax.core import limits
from hast_jax.errors import UserError, error_context
from hast_jax.text.words import normalized
from hast_jax.tfds_builders.records import field, text_field, typed_field, whole_number

_DIALOG_KEYS = {"image_id", "caption", "dialog"}
_ROUND_KEYS = {"question", "answer", "answer_options", "gt_index"}


class TextPools:
    """Numbers the distinct questions and answers of a file, and notes the keys that it ignores."""

    def __init__(self) -> None:
        self.questions: dict[str, int] = {}
        self.answers: dict[str, int] = {}
        self.unread_keys: set[str] = set()

    def official_record(self, record: Any) -> dict[str, Any]:
        rounds = []
        for number, turn in enumerate(typed_field(record, "dialog", list), start=1):
            with error_context(f"round {number}"):
                rounds.append(self._official_round(turn))
        self.unread_keys |= record.keys() - _DIALOG_KEYS
        return {**record, "dialog": rounds}

    def _official_round(self, turn: Any) -> dict[str, Any]:
        question = self.questions.setdefault(text_field(turn, "question"), len(self.questions))
        self.unread_keys |= turn.keys() - _ROUND_KEYS
        if turn.get("answer_options") is None and turn.get("gt_index") is None:
            return {"question": question, "answer": self._answer(text_field(turn, "answer"))}
        texts = _option_texts(turn)
        options, target = np.array(list(map(self._answer, texts)), np.int32), _target(turn, texts)
        answer = None if target is None else int(options[target])
        return {
            "question": question,
            "answer": answer,
            "answer_options": options,
            "gt_index": target,
        }

    def _answer(self, text: str) -> int:
        return self.answers.setdefault(text, len(self.answers))


def _option_texts(turn: dict[str, Any]) -> list[str]:
    texts = field(turn, "answer_options")
    if not (isinstance(texts, list) and texts and all(isinstance(text, str) for text in texts)):
        raise UserError('"answer_options" must be a list of answers, each written out as text.')
    limits.require_at_most(len(texts), limits.OPTIONS, "options")
    limits.require_at_most(max(map(len, texts)), limits.TEXT_CHARACTERS, "characters of an option")
    return texts


def _target(turn: dict[str, Any], options: list[str]) -> int | None:
    """Returns the true answer's place. Either of "gt_index" and "answer" is enough to give it."""
    answer = None if turn.get("answer") is None else text_field(turn, "answer")
    if turn.get("gt_index") is not None:
        target = whole_number(turn, "gt_index", below=len(options))
        if answer is not None and normalized(answer) != normalized(options[target]):
            raise UserError(
                f'"gt_index", which counts from 0, points at {options[target]!r:.40}, '
                f'but "answer" is {answer!r:.40}.'
            )
        return target
    if answer is None:
        return None
    if answer in options:
        return options.index(answer)
    if normalized(answer) not in (plain := list(map(normalized, options))):
        raise UserError(f'the "answer" {answer!r:.40} is not among the "answer_options".')
    return plain.index(normalized(answer))
