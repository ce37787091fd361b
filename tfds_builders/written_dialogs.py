"""Turns dialogs that are written out as text into the official records, which index pools."""

import array
import collections
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hast_jax.core import limits
from hast_jax.core.console import say
from hast_jax.core.files import read_json_records
from hast_jax.core.image_names import ImageName
from hast_jax.core.problems import Problems
from hast_jax.errors import UserError
from hast_jax.text.words import normalized
from hast_jax.tfds_builders import spreadsheets
from hast_jax.tfds_builders.dialogs import DialogKey
from hast_jax.tfds_builders.origins import short_digest
from hast_jax.tfds_builders.records import field, typed_field, whole_number, written_field
from hast_jax.tfds_builders.spreadsheets import WrittenDialog

_DIALOG_KEYS = {"image", "image_id", "dialog_id", "caption", "dialog"}
_ROUND_KEYS = {"question", "answer", "answer_options", "gt_index"}


class WrittenFile:
    """Numbers the distinct questions and answers of a file as it reads."""

    def __init__(self, path: Path) -> None:
        self.questions: dict[str, int] = {}
        self.answers: dict[str, int] = {}
        self.keys: list[DialogKey] = []
        self.captions: list[str] = []
        self.rounds: list[list[dict[str, Any]]] = []
        self._unread: set[str] = set()
        self._files: dict[int, tuple[str, int | str]] = {}
        self._named: set[tuple[int, str]] = set()
        with Problems(path) as problems:
            contents = [self._add(own, problems) for own in self._dialogs(path, problems)]
        self._name_siblings(contents)
        if self._unread:
            say(f"{path.name} has keys that are not read: {', '.join(sorted(self._unread)):.200}.")

    def _dialogs(self, path: Path, problems: Problems) -> Iterator[WrittenDialog]:
        if path.suffix.lower() in spreadsheets.ENDINGS:
            yield from spreadsheets.read_spreadsheet(path, problems, self._unread)
            return
        for place, record in read_json_records(path, problems):
            rounds = None
            with problems.at(place):
                rounds = typed_field(record, "dialog", list)
            if rounds is not None:
                self._unread |= record.keys() - _DIALOG_KEYS
                places = [f"{place}, round {number + 1}" for number in range(len(rounds))]
                yield WrittenDialog(place, record, places)

    def _add(self, dialog: WrittenDialog, problems: Problems) -> str:
        """Returns a digest of what is said in the dialog."""
        record, rounds = dialog.record, []
        with problems.at(dialog.place):
            self.keys.append(key := DialogKey.of(record))
            if key.dialog and (key.image_id, key.dialog) in self._named:
                raise UserError(f"{key} is in the file twice.")
            self._named.add((key.image_id, key.dialog))
            if ending := ImageName.of(str(key.image)).ending:
                its_ending, other = self._files.setdefault(key.image_id, (ending, key.image))
                if its_ending != ending:
                    raise UserError(
                        f"{other} and {key.image} both count as image {key.image_id}. "
                        "Name each with its folder."
                    )
        with problems.at(dialog.place):
            given = record.get("caption") is not None
            self.captions.append(written_field(record, "caption") if given else "")
        with problems.at(dialog.place):
            if not record["dialog"]:
                raise UserError("it has no rounds.")
            limits.require_at_most(len(record["dialog"]), limits.ROUNDS, "rounds")
            for place, turn in zip(dialog.round_places, record["dialog"], strict=True):
                with problems.at(place):
                    rounds.append(self._official_round(turn))
        self.rounds.append(rounds)
        if problems.count:
            return ""
        said = [str(turn.get(key)) for turn in record["dialog"] for key in ("question", "answer")]
        return short_digest([normalized(own) for own in (self.captions[-1], *said)])[:8]

    def _name_siblings(self, contents: list[str]) -> None:
        """Names a photo's dialogs after their content, so that the file's order decides nothing."""
        per_image = collections.Counter(key.image_id for key in self.keys)
        seen = collections.Counter[tuple[int, str]]()
        for place, (key, content) in enumerate(zip(self.keys, contents, strict=True)):
            if not key.dialog and per_image[key.image_id] > 1:
                seen[key.image_id, content] += 1
                copy = seen[key.image_id, content]
                self.keys[place] = key._replace(dialog=content + f"-{copy}" * (copy > 1))

    def _official_round(self, turn: Any) -> dict[str, Any]:
        question = self.questions.setdefault(written_field(turn, "question"), len(self.questions))
        self._unread |= turn.keys() - _ROUND_KEYS
        if turn.get("answer_options") is None and turn.get("gt_index") is None:
            return {"question": question, "answer": self._answer(written_field(turn, "answer"))}
        texts = _option_texts(turn)
        options, target = array.array("I", map(self._answer, texts)), _target(turn, texts)
        answer = None if target is None else options[target]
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
    kinds = set(map(type, texts)) if isinstance(texts, list) else set()
    # A list of numbers alone is more likely to be indices into some pool.
    if str not in kinds or not kinds <= {str, int}:
        raise UserError('"answer_options" must be a list of answers, each written out as text.')
    texts = list(map(str, texts))
    limits.require_at_most(len(texts), limits.OPTIONS, "options")
    limits.require_at_most(max(map(len, texts)), limits.TEXT_CHARACTERS, "characters of an option")
    return texts


def _target(turn: dict[str, Any], options: list[str]) -> int | None:
    """Returns the true answer's place. Either of "gt_index" and "answer" is enough to give it."""
    answer = None if turn.get("answer") is None else written_field(turn, "answer")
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
