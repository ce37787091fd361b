"""From dialogs of a split to one device's batch."""

from collections.abc import Sequence

import numpy as np

from hast_jax.data.batch import NONE, Answers, Batch, Dialogs, Regions
from hast_jax.data.prefix_tree import build_tree, chunk_width
from hast_jax.data.split import Split
from hast_jax.data.vocabulary import PAD

Indices = Sequence[int] | np.ndarray


def make_batch(
    split: Split, indices: Indices, size: int, *, plan_answers: bool, withhold: str = ""
) -> Batch:
    """The dialogs `indices`, padded with empty ones to `size`.

    Args:
        split: the data.
        indices: at most `size` dialogs.
        size: dialogs in the batch.
        plan_answers: whether the batch brings its answers. If not, options index `split.answers`.
        withhold: "image" masks every region. "history" makes each round the first of a dialog
            of its own, so that it sees the caption alone and the batch is [B * T, 1].
    """
    caption = np.full(size, NONE)
    question, answer, targets = np.full((3, size, split.rounds), NONE, np.int32)
    options = np.full((size, split.rounds, split.candidates), NONE, np.int32)
    for row, index in enumerate(indices):
        dialog = split.dialog(index)
        rounds, candidates = dialog.options.shape
        caption[row] = index
        question[row, :rounds] = dialog.questions
        answer[row, :rounds] = dialog.answers
        targets[row, :rounds] = dialog.targets
        options[row, :rounds, :candidates] = dialog.options
    regions = _regions(split, indices, size)

    if withhold == "image" and regions:
        regions = regions._replace(mask=np.zeros_like(regions.mask))
    if withhold == "history":
        caption = np.repeat(caption, split.rounds)
        regions = regions and Regions(*(np.repeat(part, split.rounds, 0) for part in regions))
        question, answer, targets = (part.reshape(-1, 1) for part in (question, answer, targets))
        options = options.reshape(-1, 1, split.candidates)

    questions = split.questions[question]
    history = _history_rows(
        split.captions[caption], questions, split.answers[split.answer_row[answer]]
    )
    width = chunk_width(question.size)
    dialogs = Dialogs(
        regions, build_tree(questions, width), build_tree(history, width), question != NONE
    )
    options = split.answer_row[options]
    if not plan_answers:
        return Batch(dialogs, None, options, targets)
    distinct, place = np.unique(options, return_inverse=True)
    answers = Answers.plan(split.answers[distinct], chunk_width(options.size))
    return Batch(dialogs, answers, np.where(options == NONE, NONE, place).astype(np.int32), targets)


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


def _history_rows(captions: np.ndarray, questions: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """[B, T, L]: the caption, then each question but the last joined with its answer."""
    pairs = np.concatenate([questions, answers], axis=-1)[:, :-1]
    pairs = np.take_along_axis(pairs, np.argsort(pairs == PAD, kind="stable"), axis=-1)
    rows = np.full((*questions.shape[:2], max(captions.shape[-1], pairs.shape[-1])), PAD, np.int32)
    rows[:, 0, : captions.shape[-1]] = captions
    rows[:, 1:, : pairs.shape[-1]] = pairs
    return rows
