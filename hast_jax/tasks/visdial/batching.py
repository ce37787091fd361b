"""From dialogs of a split to one device's batch."""

from collections.abc import Sequence

import numpy as np

from hast_jax.data import assembly
from hast_jax.data.batch import Batch, BatchLayout, Games, Regions
from hast_jax.data.split import Split
from hast_jax.models.text.lstm.plan import pad_rows
from hast_jax.tfds_builders.records import NONE

Indices = Sequence[int] | np.ndarray


def make_batch(
    split: Split, indices: Indices, size: int, layout: BatchLayout, rounds: int = 0
) -> Batch:
    """The dialogs `indices`, padded with empty ones to `size`, and to `rounds` or the split's.

    Without `layout.answers`, options index `split.answers`. Withholding the image masks every
    region, and withholding the answers leaves the history its questions. Withholding the history
    leaves a game its last pair; in VisDial it makes each round the first of a dialog of its own,
    which sees the caption alone, so that the batch is [B * T, 1].
    """
    ids = pad_rows(np.asarray(indices, np.int32), size, fill=NONE)
    regions = None
    if split.images:
        images = [] if layout.withhold == "image" else list(map(split.image, indices))
        regions = assembly.padded_regions(images, (size, split.images.regions, split.images.width))
    make = _game_batch if split.games else _visdial_batch
    return make(split, ids, regions, layout, rounds or split.rounds)


def _stacked(
    arrays: Sequence[np.ndarray], shape: tuple[int, ...], fill: float = NONE
) -> np.ndarray:
    stacked = np.full(shape, fill, np.int32 if isinstance(fill, int) else np.float32)
    for row, array in enumerate(arrays):
        stacked[row][tuple(map(slice, array.shape))] = array
    return stacked


def _visdial_batch(
    split: Split, ids: np.ndarray, regions: Regions | None, layout: BatchLayout, rounds: int
) -> Batch:
    dialogs, shape = [split.dialog(index) for index in ids[ids != NONE]], (len(ids), rounds)
    questions = _stacked([dialog.questions for dialog in dialogs], shape)
    said = _stacked([dialog.answers for dialog in dialogs if layout.withhold != "answers"], shape)
    targets = _stacked([dialog.targets for dialog in dialogs], shape)
    options = _stacked([dialog.options for dialog in dialogs], (*shape, split.candidates))
    relevances = None
    if layout.relevances:
        relevances = np.zeros(options.shape, np.float32)
        for row, dialog in zip(relevances, dialogs, strict=False):
            row[dialog.dense_rounds, : dialog.options.shape[1]] = dialog.relevances
        unannotated = ~relevances.any(axis=-1)
        options[unannotated] = targets[unannotated] = NONE
    if layout.withhold == "history":
        regions = regions and Regions(*(np.repeat(part, rounds, 0) for part in regions))
        ids, options = np.repeat(ids, rounds), options.reshape(-1, 1, split.candidates)
        questions, said, targets = (part.reshape(-1, 1) for part in (questions, said, targets))

    words = split.captions(ids), split.questions[questions], split.answer_words(said)
    inputs = assembly.visdial_dialogs(regions, *words, layout)
    batch = Batch(inputs, ids, split.answer_row[options], targets, relevances=relevances)
    return _with_candidates(batch, split.answers, layout)


def _with_candidates(batch: Batch, answers: np.ndarray, layout: BatchLayout) -> Batch:
    options = np.asarray(batch.options)
    if layout.option_words:
        batch = batch._replace(option_words=answers[options])
    if layout.replies:
        batch = batch._replace(replies=assembly.plan_replies(answers[options], layout))
    if layout.true_replies:
        true = np.take_along_axis(options, np.maximum(batch.targets, 0)[..., None], axis=2)
        batch = batch._replace(true_replies=assembly.plan_replies(answers[true], layout))
    if layout.answers:
        distinct, place = np.unique(options, return_inverse=True)
        batch = batch._replace(
            answers=assembly.plan_answers(answers[distinct], options.size, layout),
            options=np.where(options == NONE, NONE, place).astype(np.int32),
        )
    return batch


def _game_batch(
    split: Split, ids: np.ndarray, regions: Regions | None, layout: BatchLayout, rounds: int
) -> Batch:
    games = [split.dialog(index) for index in ids[ids != NONE]]
    heard = slice(-1 if layout.withhold == "history" else 0, None)
    questions = _stacked([game.questions[heard] for game in games], (len(ids), rounds))
    answers = _stacked([game.answers[heard] for game in games], questions.shape)
    said = np.full_like(answers, NONE) if layout.withhold == "answers" else answers
    words = split.questions[questions], split.answer_words(said)

    categories = _stacked([game.categories for game in games], (len(ids), split.candidates))
    shares = split.answer_shares
    return Batch(
        dialogs=assembly.game_dialogs(regions, *words, layout),
        ids=ids,
        options=np.where(categories == NONE, NONE, np.arange(split.candidates))[:, None],
        targets=_stacked([np.array([game.target]) for game in games], (len(ids), 1)),
        games=Games(
            categories=categories.clip(0),
            boxes=_stacked([game.boxes for game in games], (*categories.shape, 8), fill=0.0),
            answers=answers.clip(0),
            answer_words=split.answer_words(np.arange(len(shares))),
            answer_shares=shares,
        ),
    )
