"""Reads and checks files of dialogs: VisDial's own, and those that users write."""

import array
import dataclasses
import re
from pathlib import Path
from typing import Any

import numpy as np

from hast_jax.core import limits
from hast_jax.core.files import read_json, start_of
from hast_jax.core.padding import NONE, ragged_rows
from hast_jax.core.problems import Problems
from hast_jax.errors import UserError, error_context
from hast_jax.tfds_builders import spreadsheets
from hast_jax.tfds_builders.candidate_lists import candidate_lists
from hast_jax.tfds_builders.dense_labels import with_relevances
from hast_jax.tfds_builders.dialogs import Dialog, DialogFile, DialogKey
from hast_jax.tfds_builders.records import field, packing, text_field, typed_field, whole_number
from hast_jax.tfds_builders.written_dialogs import WrittenFile


def read_dialogs(path: Path, dense_path: Path | None = None) -> DialogFile:
    """Reads a file in any of the formats, with the relevances of `dense_path`.

    Where no round has options, they are built.
    """
    source = _read_official(path) if is_official(path) else _read_written(path)
    with error_context(path):
        if not source.dialogs:
            raise UserError("it holds no dialogs.")
        if not any(dialog.options.size for dialog in source.dialogs):
            source = _with_options(source)
    _check_together(source, path)
    return with_relevances(source, path, dense_path) if dense_path else source


def is_official(path: Path) -> bool:
    """Tells VisDial's layout, which is one JSON object with "data", from records of text."""
    if ".jsonl" in path.name.lower() or path.suffix.lower() in spreadsheets.ENDINGS:
        return False
    start = start_of(path)
    has_records = b'"dialog"' in start and not re.search(rb'"data"\s*:', start)
    return not (start.startswith(b"[") or has_records)


def _read_official(path: Path) -> DialogFile:
    content = read_json(path, object_hook=packing("answer_options"))
    with error_context(path):
        data = typed_field(content, "data", dict)
        questions, answers = _pool(data, "questions"), _pool(data, "answers")
        records, captions, dialogs = typed_field(data, "dialogs", list), [], []
    with Problems(path) as problems:
        for number, record in enumerate(records, start=1):
            image = f", image {record.get('image_id')!s:.20}" if isinstance(record, dict) else ""
            with problems.at(f"dialog {number}{image}"):
                captions.append(text_field(record, "caption"))
                rounds = typed_field(record, "dialog", list)
                image_id = whole_number(record, "image_id")
                dialogs.append(_dialog(image_id, rounds, len(questions), len(answers)))
    keys = [DialogKey(dialog.image_id) for dialog in dialogs]
    return DialogFile(questions, answers, captions, dialogs, keys, content.get("generated") is True)


def _read_written(path: Path) -> DialogFile:
    file, dialogs = WrittenFile(path), []
    questions, answers = list(file.questions), list(file.answers)
    with Problems(path) as problems:
        for key, rounds in zip(file.keys, file.rounds, strict=True):
            with problems.at(str(key)):
                dialogs.append(_dialog(key.image_id, rounds, len(questions), len(answers)))
    return DialogFile(questions, answers, file.captions, dialogs, file.keys, written_out=True)


def _with_options(source: DialogFile) -> DialogFile:
    for dialog, key in zip(source.dialogs, source.keys, strict=True):
        if NONE in dialog.answers:
            raise UserError(f'the last round of {key} has no "answer" or "answer_options".')
    dialogs, order = list(source.dialogs), source.fixed_order
    questions = np.concatenate([dialogs[place].questions for place in order])
    answers = np.concatenate([dialogs[place].answers for place in order])
    lists = candidate_lists(source.questions, source.answers, questions, answers)
    ends = np.cumsum([len(dialogs[place].questions) for place in order])[:-1]
    nothing = np.zeros((0, lists[0].shape[1]), np.float32)
    for place, options, targets in zip(order, *(np.split(own, ends) for own in lists), strict=True):
        dialogs[place] = dialogs[place]._replace(
            options=options, targets=targets, relevances=nothing
        )
    return dataclasses.replace(source, dialogs=dialogs, built_lists=True)


def _pool(data: dict[str, Any], key: str) -> list[str]:
    pool = typed_field(data, key, list)
    for index, text in enumerate(pool):
        if not isinstance(text, str):
            raise UserError(f'"{key}" must hold text, but entry {index} is {text!r:.40}.')
        if len(text) > limits.TEXT_CHARACTERS:
            what = f'characters in entry {index} of "{key}"'
            limits.require_at_most(len(text), limits.TEXT_CHARACTERS, what)
    return pool


def _dialog(image_id: int, rounds: list[Any], question_count: int, answer_count: int) -> Dialog:
    if not rounds:
        raise UserError("it has no rounds.")
    limits.require_at_most(len(rounds), limits.ROUNDS, "rounds")
    said, option_lists = [], []
    try:
        for index, turn in enumerate(rounds):
            question, answer = whole_number(turn, "question", below=question_count), NONE
            if index < len(rounds) - 1 or turn.get("answer") is not None:
                answer = whole_number(turn, "answer", below=answer_count)
            option_lists.append(_options(turn, answer_count))
            said.append([question, answer])
        # One check of all rounds is far quicker than a check of each.
        if (np.frombuffer(b"".join(option_lists), np.uint32) >= answer_count).any():
            index = [max(own, default=NONE) >= answer_count for own in option_lists].index(True)
            raise _bad_options(answer_count)
        for index, turn in enumerate(rounds):
            said[index].append(_target(turn, option_lists[index], said[index][1]))
    except UserError as error:
        raise UserError(f"round {index + 1}: {error}") from error
    questions, answers, targets = np.array(said, np.int32).T.copy()
    options = ragged_rows(option_lists, NONE)
    no_relevances = np.zeros((0, options.shape[1]), np.float32)
    return Dialog(image_id, questions, answers, options, targets, targets[:0], no_relevances)


def _options(turn: dict[str, Any], answer_count: int) -> array.array[int]:
    options = turn.get("answer_options")
    if options is None:
        return array.array("I")
    if not isinstance(options, array.array):
        raise _bad_options(answer_count)
    limits.require_at_most(len(options), limits.OPTIONS, "options")
    return options


def _bad_options(answer_count: int) -> UserError:
    return UserError(f'"answer_options" must list whole numbers from 0 to {answer_count - 1}.')


def _target(turn: dict[str, Any], options: array.array[int], answer: int) -> int:
    if turn.get("gt_index") is None:
        return NONE
    field(turn, "answer_options")
    target = whole_number(turn, "gt_index", below=len(options))
    if answer not in (NONE, options[target]):
        raise UserError(f'"gt_index" points at answer {options[target]}, but "answer" is {answer}.')
    return target


def _check_together(source: DialogFile, path: Path) -> None:
    labelled, seen = any((dialog.targets != NONE).any() for dialog in source.dialogs), set()
    with Problems(path) as problems:
        for dialog, key in zip(source.dialogs, source.keys, strict=True):
            with problems.at(str(key)):
                if key in seen:
                    raise UserError(
                        "it has two dialogs, which a submission could not tell apart. "
                        "Dialogs that are written out as text may share an image."
                    )
                seen.add(key)
                if labelled and NONE in dialog.targets.tolist():
                    number = 1 + np.argmax(dialog.targets == NONE)
                    name = "gt_index" if dialog.option_counts[number - 1] else "answer_options"
                    raise UserError(f'round {number} has no "{name}", as other rounds do.')
                if not dialog.options.size:
                    raise UserError('it has no round with "answer_options".')
