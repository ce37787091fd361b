"""From VisDial's word ids to what its networks read, for splits and conversations alike."""

from typing import TYPE_CHECKING

import jax
import numpy as np

from hast_jax.core.padding import NONE, PAD, stacked
from hast_jax.data.batch import Batch, BatchLayout, Dialogs, Regions, Sentences
from hast_jax.data.batching import history_rows, joined_pairs, pack_answers, trunk_of
from hast_jax.data.trunk import Role
from hast_jax.models.language.chat_rows import pack_chats
from hast_jax.tasks.visdial.chats import exchanges_of
from hast_jax.tasks.visdial.self_answered import SelfAnswered, marked_answers

if TYPE_CHECKING:
    from hast_jax.tasks.visdial.data import VisdialSplit


def visdial_batch(
    split: VisdialSplit, ids: np.ndarray, regions: Regions | None, layout: BatchLayout, rounds: int
) -> Batch:
    dialogs, shape = [split.dialog(index) for index in ids[ids != NONE]], (len(ids), rounds)
    questions = stacked([dialog.questions for dialog in dialogs], shape)
    heard = stacked([dialog.answers for dialog in dialogs if layout.withhold != "answers"], shape)
    targets = stacked([dialog.targets for dialog in dialogs], shape)
    options = stacked([dialog.options for dialog in dialogs], (*shape, split.candidates))
    if layout.chat_format:
        chats = [exchanges_of(split, index, layout.chat_format) for index in ids[ids != NONE]]
        rows, true = pack_chats(chats, shape)
        inputs = Dialogs(regions, None, None, questions != NONE, rows)  # type: ignore[arg-type]
        # A chat model ranks options outside any batch, so the true answers are all its replies.
        batch = Batch(inputs, ids, options, targets)
        return batch._replace(replies=true) if layout.replies else batch._replace(true_replies=true)
    relevances = None
    if layout.relevances:
        relevances = np.zeros(options.shape, np.float32)
        for row, dialog in zip(relevances, dialogs, strict=False):
            row[dialog.dense_rounds, : dialog.options.shape[1]] = dialog.relevances
        unannotated = ~relevances.any(axis=-1)
        options[unannotated] = targets[unannotated] = NONE
    own = np.zeros((len(ids), 1), bool)
    own[: len(dialogs), 0] = [isinstance(dialog, SelfAnswered) for dialog in dialogs]
    answers = marked_answers(split.answer_words(heard), own, layout)
    if layout.withhold == "history":
        regions = jax.tree.map(lambda part: np.repeat(part, rounds, 0), regions)
        ids, options = np.repeat(ids, rounds), options.reshape(-1, 1, split.candidates)
        questions, targets = questions.reshape(-1, 1), targets.reshape(-1, 1)
        answers = answers.reshape(-1, 1, answers.shape[-1])

    words = split.captions(ids), split.questions[questions], answers
    inputs = visdial_dialogs(regions, *words, layout)
    batch = Batch(inputs, ids, split.answer_row[options], targets, relevances=relevances)
    return _with_candidates(batch, split.answers, layout)


def _with_candidates(batch: Batch, answers: np.ndarray, layout: BatchLayout) -> Batch:
    options = np.asarray(batch.options)
    if layout.option_words:
        batch = batch._replace(option_words=answers[options])
    if layout.replies:
        batch = batch._replace(replies=pack_replies(answers[options], layout))
    if layout.true_replies:
        true = np.take_along_axis(options, np.maximum(batch.targets, 0)[..., None], axis=2)
        batch = batch._replace(true_replies=pack_replies(answers[true], layout))
    if layout.answers:
        distinct, place = np.unique(options, return_inverse=True)
        batch = batch._replace(
            answers=pack_answers(answers[distinct], layout, options.size),
            options=np.where(options == NONE, NONE, place).astype(np.int32),
        )
    return batch


def visdial_dialogs(
    regions: Regions | None,
    captions: np.ndarray,
    questions: np.ndarray,
    answers: np.ndarray,
    layout: BatchLayout,
) -> Dialogs:
    """Takes captions [B, L], and questions and answers [B, T, L]. A blank question is padding."""
    answers = answers * layout.hears_answers
    packer, pairs, transcript = layout.packer, joined_pairs(questions, answers)[:, :-1], None
    if layout.transcript:
        ended = packer.tokenizer.add_start_end(pairs, start=False)
        transcript = packer.pack_growing(history_rows(captions, ended))
    history = packer.pack(history_rows(captions, pairs))
    asked = questions[..., 0] != PAD
    # No round reads the last answer, so the trunk is spared it.
    heard = answers * np.pad(asked[:, 1:], [(0, 0), (0, 1)])[..., None]
    trunk = trunk_of(regions, captions, questions, heard, layout, Role.QUESTION)
    return Dialogs(regions, packer.pack(questions), history, asked, transcript, trunk)


def pack_replies(words: np.ndarray, layout: BatchLayout) -> Sentences:
    return layout.packer.pack_replies(layout.packer.tokenizer.add_start_end(words))
