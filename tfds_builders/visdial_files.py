"""Reads and checks VisDial's dialog and dense annotation files."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hast_jax.core import limits
from hast_jax.core.console import say
from hast_jax.core.files import read_json, read_json_lines
from hast_jax.core.padding import NONE
from hast_jax.errors import UserError, error_context
from hast_jax.tfds_builders.candidate_lists import candidate_lists
from hast_jax.tfds_builders.records import (
    as_numbers,
    field,
    numbers,
    records_of,
    text_field,
    typed_field,
    whole_number,
)
from hast_jax.tfds_builders.text_dialogs import TextPools

ROUND_KEYS = '"image_id" and "round_id"'  # of the records in dense and rank files


class Dialog(NamedTuple):
    """Questions, answers and options are indices into their file's pools."""

    image_id: int
    questions: np.ndarray  # [T]
    answers: np.ndarray  # [T]
    options: np.ndarray  # [T, N]
    targets: np.ndarray  # [T] the true answer's place among the options
    dense_rounds: np.ndarray  # [annotated rounds] from 0
    relevances: np.ndarray  # [annotated rounds, N]

    @property
    def option_counts(self) -> np.ndarray:
        return (self.options != NONE).sum(axis=-1)


@dataclasses.dataclass(frozen=True)
class DialogFile:
    questions: list[str]
    answers: list[str]
    captions: list[str]
    dialogs: list[Dialog]
    generated: bool = False
    written_out: bool = False  # The file is JSON lines of text.
    built_lists: bool = False  # The file has no options, so they were built for it.

    @property
    def labelled(self) -> bool:
        """Tells whether the true answers are given. Then every round has one."""
        return bool(self.dialogs[0].targets[0] != NONE)

    @property
    def own_lists(self) -> bool:
        """Tells whether the lists of options are the user's or were built, and so may change."""
        return self.written_out or self.built_lists


def read_dialogs(path: Path, dense_path: Path | None = None) -> DialogFile:
    """Reads an official JSON file or zip, or JSON lines, with the relevances of `dense_path`.

    Where no round has options, they are built.
    """
    source = _read_text(path) if ".jsonl" in path.name.lower() else _read_official(path)
    with error_context(path):
        if not source.dialogs:
            raise UserError("it holds no dialogs.")
        if not any(dialog.options.size for dialog in source.dialogs):
            source = _with_options(source)
        _check_together(source.dialogs)
    if dense_path and source.built_lists:
        raise UserError(f'{dense_path} rates options, but {path} lists no "answer_options".')
    if dense_path:
        source = dataclasses.replace(source, dialogs=_with_relevances(source.dialogs, dense_path))
    return source


def _read_official(path: Path) -> DialogFile:
    content = read_json(path, object_hook=_compact_options)
    with error_context(path):
        data = typed_field(content, "data", dict)
        questions, answers = _pool(data, "questions"), _pool(data, "answers")
        captions, dialogs = [], []
        for number, record in enumerate(typed_field(data, "dialogs", list), start=1):
            with error_context(f"dialog {number}"):
                captions.append(text_field(record, "caption"))
                dialogs.append(_dialog(record, len(questions), len(answers)))
    return DialogFile(questions, answers, captions, dialogs, content.get("generated") is True)


def _read_text(path: Path) -> DialogFile:
    pools, captions, dialogs = TextPools(), [], []
    for place, record in read_json_lines(path):
        with error_context(place):
            captions.append(text_field(record, "caption"))
            official = pools.official_record(record)
            dialogs.append(_dialog(official, len(pools.questions), len(pools.answers)))
    if pools.unread_keys:
        say(f"{path.name} has keys that are not read: {', '.join(sorted(pools.unread_keys)):.200}.")
    questions, answers = list(pools.questions), list(pools.answers)
    return DialogFile(questions, answers, captions, dialogs, written_out=True)


def _with_options(source: DialogFile) -> DialogFile:
    for dialog in source.dialogs:
        if NONE in dialog.answers:
            raise UserError(
                f'the last round of image {dialog.image_id} has no "answer" or "answer_options".'
            )
    # The lists are drawn in order of image id, so that the order of the file decides nothing.
    by_id = sorted(source.dialogs, key=lambda dialog: dialog.image_id)
    questions = np.concatenate([dialog.questions for dialog in by_id])
    answers = np.concatenate([dialog.answers for dialog in by_id])
    lists = candidate_lists(source.questions, source.answers, questions, answers)
    ends = np.cumsum([len(dialog.questions) for dialog in by_id])[:-1]
    nothing = np.zeros((0, lists[0].shape[1]), np.float32)
    listed = {
        dialog.image_id: dialog._replace(options=options, targets=targets, relevances=nothing)
        for dialog, options, targets in zip(
            by_id, *(np.split(part, ends) for part in lists), strict=True
        )
    }
    dialogs = [listed[dialog.image_id] for dialog in source.dialogs]
    return dataclasses.replace(source, dialogs=dialogs, built_lists=True)


def _compact_options(record: dict[str, Any]) -> dict[str, Any]:
    # As Python ints, the options of the train file would take over 4 GB.
    options = as_numbers(record["answer_options"]) if "answer_options" in record else None
    if options is not None and np.all((options % 1 == 0) & (np.abs(options) < 2**31)):
        record["answer_options"] = options.astype(np.int32)
    return record


def _pool(data: dict[str, Any], key: str) -> list[str]:
    pool = typed_field(data, key, list)
    for index, text in enumerate(pool):
        if not isinstance(text, str):
            raise UserError(f'"{key}" must hold text, but entry {index} is {text!r:.40}.')
        if len(text) > limits.TEXT_CHARACTERS:
            what = f'characters in entry {index} of "{key}"'
            limits.require_at_most(len(text), limits.TEXT_CHARACTERS, what)
    return pool


def _dialog(record: Any, question_count: int, answer_count: int) -> Dialog:
    image_id = whole_number(record, "image_id")
    rounds = typed_field(record, "dialog", list)
    if not rounds:
        raise UserError(f"image {image_id} has no rounds.")
    limits.require_at_most(len(rounds), limits.ROUNDS, "rounds")
    questions, answers, targets = np.full((3, len(rounds)), NONE, np.int32)
    option_lists = []
    for index, turn in enumerate(rounds):
        with error_context(f"image {image_id}, round {index + 1}"):
            questions[index] = whole_number(turn, "question", below=question_count)
            if index < len(rounds) - 1 or turn.get("answer") is not None:
                answers[index] = whole_number(turn, "answer", below=answer_count)
            option_lists.append(_options(turn, answer_count))
            targets[index] = _target(turn, option_lists[-1], int(answers[index]))
    options = np.full((len(rounds), max(map(len, option_lists))), NONE, np.int32)
    for row, option_list in zip(options, option_lists, strict=True):
        row[: len(option_list)] = option_list
    no_relevances = np.zeros((0, options.shape[1]), np.float32)
    return Dialog(image_id, questions, answers, options, targets, targets[:0], no_relevances)


def _options(turn: dict[str, Any], answer_count: int) -> np.ndarray:
    options = turn.get("answer_options")
    if options is None:
        return np.zeros(0, np.int32)
    if not isinstance(options, np.ndarray) or options.min() < 0 or options.max() >= answer_count:
        raise UserError(f'"answer_options" must list whole numbers from 0 to {answer_count - 1}.')
    limits.require_at_most(len(options), limits.OPTIONS, "options")
    return options


def _target(turn: dict[str, Any], options: np.ndarray, answer: int) -> int:
    if turn.get("gt_index") is None:
        return NONE
    field(turn, "answer_options")
    target = whole_number(turn, "gt_index", below=len(options))
    if answer not in (NONE, options[target]):
        raise UserError(f'"gt_index" points at answer {options[target]}, but "answer" is {answer}.')
    return target


def _check_together(dialogs: list[Dialog]) -> None:
    labelled = any((dialog.targets != NONE).any() for dialog in dialogs)
    seen = set()
    for dialog in dialogs:
        image = f"image {dialog.image_id}"
        if dialog.image_id in seen:
            raise UserError(f"{image} has two dialogs, which a submission could not tell apart.")
        seen.add(dialog.image_id)
        if labelled and NONE in dialog.targets:
            number = 1 + np.argmax(dialog.targets == NONE)
            key = "gt_index" if dialog.option_counts[number - 1] else "answer_options"
            raise UserError(f'{image}, round {number} has no "{key}", as other rounds do.')
        if not dialog.options.size:
            raise UserError(f'{image} has no round with "answer_options".')


def _with_relevances(dialogs: list[Dialog], path: Path) -> list[Dialog]:
    by_image = {dialog.image_id: dialog for dialog in dialogs}
    for place, record in records_of(path, ROUND_KEYS):
        with error_context(place):
            dialog, index = find_round(record, by_image)
            # The train sample uses the shorter key.
            values = numbers(record, "relevance" if "relevance" in record else "gt_relevance")
            count = dialog.option_counts[index]
            if len(values) != count or values.min() < 0:
                raise UserError(f"it needs a relevance of 0 or more for each of {count} options.")
            if index in dialog.dense_rounds:
                raise UserError(f"image {dialog.image_id}, round {index + 1} is annotated twice.")
            row = np.pad(values, (0, dialog.options.shape[1] - count)).astype(np.float32)
            by_image[dialog.image_id] = dialog._replace(
                dense_rounds=np.append(dialog.dense_rounds, np.int32(index)),
                relevances=np.vstack([dialog.relevances, row]),
            )
    return list(by_image.values())


def find_round(record: Any, by_image: dict[int, Dialog]) -> tuple[Dialog, int]:
    """Returns the dialog and the round, from 0, that such a record is about."""
    image_id = whole_number(record, "image_id")
    if image_id not in by_image:
        raise UserError(f"image {image_id} has no dialog. Are the files of the same split?")
    dialog = by_image[image_id]
    return dialog, whole_number(record, "round_id", low=1, below=len(dialog.questions) + 1) - 1
