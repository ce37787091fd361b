"""From dialogs of a split to one device's batch."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hast_jax.data.batch import NONE, Answers, Batch, BatchLayout, Dialogs, Regions
from hast_jax.data.prefix_tree import PrefixTree, build_tree, chunk_width, pad_rows
from hast_jax.data.split import Split
from hast_jax.data.vocabulary import PAD, marked

Indices = Sequence[int] | np.ndarray


class _Rounds(NamedTuple):
    """Indices into the split's tables, NONE for padding."""

    captions: np.ndarray  # [B]
    questions: np.ndarray  # [B, T]
    answers: np.ndarray  # [B, T]
    targets: np.ndarray  # [B, T]
    options: np.ndarray  # [B, T, N]
    relevances: np.ndarray  # [B, T, N]


def make_batch(split: Split, indices: Indices, size: int, layout: BatchLayout) -> Batch:
    """The dialogs `indices`, padded with empty ones to `size`.

    Without `layout.answers`, options index `split.answers`. Withholding the image masks every
    region. Withholding the history makes each round the first of a dialog of its own, so that it
    sees the caption alone and the batch is [B * T, 1].
    """
    rounds, regions = _rounds(split, indices, size), _regions(split, indices, size)
    if layout.withhold == "image" and regions:
        regions = regions._replace(mask=np.zeros_like(regions.mask))
    if layout.withhold == "history":
        regions = regions and Regions(*(np.repeat(part, split.rounds, 0) for part in regions))
        apart = (part.reshape(-1, 1, *part.shape[2:]) for part in rounds[1:])
        rounds = _Rounds(np.repeat(rounds.captions, split.rounds), *apart)
    if layout.relevances:
        unannotated = ~rounds.relevances.any(axis=-1)
        rounds.options[unannotated] = rounds.targets[unannotated] = NONE

    options, answers = split.answer_row[rounds.options], None
    words = split.answers[options]
    true_words = np.take_along_axis(words, rounds.targets[..., None, None].clip(0), axis=2)
    if layout.answers:
        distinct, place = np.unique(options, return_inverse=True)
        tokens = split.answers[distinct]
        tokens = marked(tokens) if layout.answer_markers else tokens
        answers = Answers.plan(tokens, chunk_width(options.size))
        options = np.where(options == NONE, NONE, place).astype(np.int32)
    return Batch(
        dialogs=_dialogs(split, rounds, regions, layout),
        ids=rounds.captions,
        options=options,
        option_words=words,
        targets=rounds.targets,
        answers=answers,
        true_replies=_replies(true_words) if layout.true_replies else None,
        replies=_replies(words) if layout.replies else None,
        relevances=rounds.relevances if layout.relevances else None,
    )


def _rounds(split: Split, indices: Indices, size: int) -> _Rounds:
    questions, answers, targets = np.full((3, size, split.rounds), NONE, np.int32)
    options = np.full((size, split.rounds, split.candidates), NONE, np.int32)
    relevances = np.zeros(options.shape, np.float32)
    for row, index in enumerate(indices):
        dialog = split.dialog(index)
        rounds, candidates = dialog.options.shape
        questions[row, :rounds] = dialog.questions
        answers[row, :rounds] = dialog.answers
        targets[row, :rounds] = dialog.targets
        options[row, :rounds, :candidates] = dialog.options
        relevances[row, dialog.dense_rounds, :candidates] = dialog.relevances
    captions = pad_rows(np.asarray(indices, np.int32), size, fill=NONE)
    return _Rounds(captions, questions, answers, targets, options, relevances)


def _dialogs(
    split: Split, rounds: _Rounds, regions: Regions | None, layout: BatchLayout
) -> Dialogs:
    captions, questions = split.captions[rounds.captions], split.questions[rounds.questions]
    answers = split.answers[split.answer_row[rounds.answers]]
    pairs = _closed_up(np.concatenate([questions, answers], axis=-1)[:, :-1])
    width = chunk_width(rounds.questions.size)
    return Dialogs(
        regions=regions,
        questions=build_tree(questions, width),
        history=build_tree(_history_rows(captions, pairs), width),
        round_mask=rounds.questions != NONE,
        transcript=_transcript(captions, pairs) if layout.transcript else None,
    )


def _regions(split: Split, indices: Indices, size: int) -> Regions | None:
    if split.images is None:
        return None
    features = np.zeros((size, split.images.regions, split.images.width), np.float16)
    mask = np.zeros(features.shape[:2], bool)
    for row, index in enumerate(indices):
        image = split.image(index)
        features[row, : len(image)] = image
        mask[row, : len(image)] = True
    return Regions(features, mask)


def _closed_up(tokens: np.ndarray) -> np.ndarray:
    """With every PAD moved to the end."""
    return np.take_along_axis(tokens, np.argsort(tokens == PAD, kind="stable"), axis=-1)


def _history_rows(captions: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    dialogs, earlier_rounds, length = pairs.shape
    rows = np.full((dialogs, 1 + earlier_rounds, max(captions.shape[-1], length)), PAD, np.int32)
    rows[:, 0, : captions.shape[-1]] = captions
    rows[:, 1:, :length] = pairs
    return rows


def _transcript(captions: np.ndarray, pairs: np.ndarray) -> PrefixTree:
    """Each round's text is a prefix of the next, so the tree is one chain for each dialog."""
    rows = _history_rows(captions, marked(pairs, start=False))
    whole = _closed_up(rows.reshape(len(rows), 1, -1))
    said = np.arange(whole.shape[-1]) < np.cumsum((rows != PAD).sum(-1), axis=-1)[..., None]
    return build_tree(np.where(said, whole, PAD), width=len(rows))


def _replies(words: np.ndarray) -> PrefixTree:
    sentences = math.prod(words.shape[:-1])
    starts = np.arange(sentences) // words.shape[2]
    return build_tree(marked(words), chunk_width(sentences), starts)
