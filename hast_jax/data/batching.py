"""From dialogs of a split to one device's batch: the steps that all tasks share."""

from collections.abc import Sequence

import numpy as np

from hast_jax.core.padding import NONE, PAD, pad_rows, stacked
from hast_jax.data.batch import Batch, BatchLayout, Regions, Sentences
from hast_jax.data.split import Split
from hast_jax.data.trunk import Role, Trunk, build_trunk
from hast_jax.errors import UserError
from hast_jax.tfds_builders.feature_files import Image

Indices = Sequence[int] | np.ndarray


def make_batch(
    split: Split, indices: Indices, size: int, layout: BatchLayout, rounds: int = 0
) -> Batch:
    """Batches the dialogs `indices`, padded to `size` dialogs and to `rounds` or the split's.

    Without `layout.answers`, options index `split.answers`. Withholding the image masks every
    region, and withholding the answers leaves the history its questions. Withholding the history
    leaves a game its last pair; in VisDial it makes each round the first of a dialog of its own,
    which sees the caption alone, so that the batch is [B * T, 1].
    """
    ids = pad_rows(np.asarray(indices, np.int32), size, fill=NONE)
    regions = None
    if split.images:
        images = [] if layout.withhold == "image" else list(map(split.picture, indices))
        regions = padded_regions(images, (size, split.images.regions, split.images.width), layout)
    return split.batch(ids, regions, layout, rounds or split.rounds)


def padded_regions(
    images: Sequence[Image], shape: tuple[int, int, int], layout: BatchLayout
) -> Regions:
    features, mask = np.zeros(shape, np.float16), np.zeros(shape[:2], bool)
    for row, image in enumerate(images):
        features[row, : len(image.features)] = image.features
        mask[row, : len(image.features)] = True
    if not layout.trunk:
        return Regions(features, mask)
    for image in (own for own in images if not np.isfinite(own.boxes).all()):
        raise UserError(f"The boxes of image {image.image_id} are not all numbers. Mend its file.")
    boxes = stacked([image.unit_boxes() for image in images], (*shape[:2], 4), fill=0.0)
    named = [] if layout.withhold == "class_names" else images
    words = layout.trunk.class_words(image.classes for image in named)
    return Regions(
        features, mask, boxes, stacked(words, (len(mask), layout.trunk.names_length), PAD)
    )


def trunk_of(
    regions: Regions | None,
    captions: np.ndarray,
    questions: np.ndarray,
    answers: np.ndarray,
    layout: BatchLayout,
    read: Role,
) -> Trunk | None:
    if not layout.trunk:
        return None
    counts = np.sum(regions.mask, axis=1) if regions else np.zeros(len(captions), int)
    names = np.asarray(regions.class_words) if regions else captions[:, :0]
    return build_trunk(layout.trunk, counts, names, captions, questions, answers, read)


def joined_pairs(questions: np.ndarray, answers: np.ndarray) -> np.ndarray:
    return closed_up(np.concatenate([questions, answers], axis=-1))


def closed_up(tokens: np.ndarray) -> np.ndarray:
    """Moves every PAD to the end of its sentence."""
    return np.take_along_axis(tokens, np.argsort(tokens == PAD, kind="stable"), axis=-1)


def history_rows(captions: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    dialogs, earlier_rounds, length = pairs.shape
    rows = np.full((dialogs, 1 + earlier_rounds, max(captions.shape[-1], length)), PAD, np.int32)
    rows[:, 0, : captions.shape[-1]] = captions
    rows[:, 1:, :length] = pairs
    return rows


def pack_answers(words: np.ndarray, layout: BatchLayout, most: int = 0) -> Sentences:
    """Packs answers [S, L], of which no batch has more than `most`, or than these."""
    marked = layout.packer.tokenizer.add_start_end(words) if layout.answer_markers else words
    return layout.packer.pack_answers(marked, most or len(words))
