"""From word ids to what the networks read, for splits and for conversations alike."""

import math
from collections.abc import Sequence

import numpy as np

from hast_jax.data.batch import Answers, BatchLayout, Dialogs, Regions
from hast_jax.models.text.lstm.plan import ROOT, Plan
from hast_jax.models.text.lstm.prefix_tree import chunk_width
from hast_jax.text.tokenizer import PAD, START, marked


def visdial_dialogs(
    regions: Regions | None,
    captions: np.ndarray,
    questions: np.ndarray,
    answers: np.ndarray,
    layout: BatchLayout,
) -> Dialogs:
    """From captions [B, L], and questions and answers [B, T, L]. A blank question is padding."""
    pairs, width = _pairs(questions, answers)[:, :-1], chunk_width(questions[..., 0].size)
    transcript = None
    if layout.transcript:
        transcript = _growing_text(_history_rows(captions, marked(pairs, start=False)), layout)
    return Dialogs(
        regions=regions,
        questions=layout.plan(questions, width),
        history=layout.plan(_history_rows(captions, pairs), width),
        round_mask=questions[..., 0] != PAD,
        transcript=transcript,
    )


def game_dialogs(
    regions: Regions | None, questions: np.ndarray, answers: np.ndarray, layout: BatchLayout
) -> Dialogs:
    """The same for games. START stands in for the caption, which makes its row a learned one."""
    pairs, width = _pairs(questions, answers), chunk_width(questions[..., 0].size)
    round_mask = questions[..., 0] != PAD
    earlier = pairs[:, :-1] * round_mask[:, 1:, None]
    return Dialogs(
        regions=regions,
        questions=layout.plan(pairs, width),
        history=layout.plan(_history_rows(np.full((len(pairs), 1), START), earlier), width),
        round_mask=round_mask,
        transcript=_growing_text(pairs, layout) if layout.transcript else None,
    )


def padded_regions(images: Sequence[np.ndarray], shape: tuple[int, int, int]) -> Regions:
    features, mask = np.zeros(shape, np.float16), np.zeros(shape[:2], bool)
    for row, image in enumerate(images):
        features[row, : len(image)] = image
        mask[row, : len(image)] = True
    return Regions(features, mask)


def plan_answers(words: np.ndarray, sentences: int, layout: BatchLayout) -> Answers:
    """For `words` [S, L], which in any batch are at most that many `sentences`."""
    words = marked(words) if layout.answer_markers else words
    return Answers.of(layout.plan_candidates(words, chunk_width(sentences)))


def plan_replies(words: np.ndarray, layout: BatchLayout) -> Plan:
    """For `words` [B, T, N, L]."""
    sentences = math.prod(words.shape[:-1])
    starts = np.arange(sentences) // words.shape[2]
    plan = layout.plan_candidates if words.shape[2] > 1 else layout.plan
    return plan(marked(words), chunk_width(sentences), starts)


def _pairs(questions: np.ndarray, answers: np.ndarray) -> np.ndarray:
    return _closed_up(np.concatenate([questions, answers], axis=-1))


def _closed_up(tokens: np.ndarray) -> np.ndarray:
    """With every PAD moved to the end."""
    return np.take_along_axis(tokens, np.argsort(tokens == PAD, kind="stable"), axis=-1)


def _history_rows(captions: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    dialogs, earlier_rounds, length = pairs.shape
    rows = np.full((dialogs, 1 + earlier_rounds, max(captions.shape[-1], length)), PAD, np.int32)
    rows[:, 0, : captions.shape[-1]] = captions
    rows[:, 1:, :length] = pairs
    return rows


def _growing_text(rows: np.ndarray, layout: BatchLayout) -> Plan:
    """Text t is `rows` [B, T, L] up to row t. All are prefixes of the last, which is read once."""
    whole = layout.plan(_closed_up(rows.reshape(len(rows), 1, -1)), width=len(rows))
    said = np.arange(whole.paths.shape[-1]) < np.cumsum((rows != PAD).sum(-1), axis=-1)[..., None]
    return whole.replace(paths=np.where(said, whole.paths, ROOT))
