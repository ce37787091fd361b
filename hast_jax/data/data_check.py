"""What a user wants to know of the data before the long part of preparing it."""

import shutil
from collections.abc import Mapping
from typing import Any

import numpy as np

from hast_jax.core.files import local_path
from hast_jax.data.catalogue import data_folder
from hast_jax.data.finding import FoundSplit
from hast_jax.data.glove import read_glove
from hast_jax.data.image_tokens import require_own_image_tokens
from hast_jax.data.preparation import feature_bytes, training_names
from hast_jax.data.selection import listed_names
from hast_jax.data.settings import DataSettings
from hast_jax.data.split import training_tokenizer
from hast_jax.pretrained.chat_tokenizer import ChatTokenizer
from hast_jax.text.tokenizer import SPECIAL_WORDS, Tokenizer
from hast_jax.tfds_builders.base import working_folder


def check_data(
    found: Mapping[str, FoundSplit],
    data: DataSettings,
    embedding_size: int,
    published: Tokenizer | None = None,
) -> dict[str, Any]:
    """Counts in the tokens of a `published` tokenizer, or else in words."""
    report: dict[str, Any] = {
        name: _check_split(split, data, published) for name, split in found.items()
    }
    if published or training_names(data)[0] in found:
        tokenizer = published or training_tokenizer(found, data)
        words = len(tokenizer) - (1 if published else len(SPECIAL_WORDS))
        report["vocabulary"] = {"words": words}
        for name, split in found.items():
            share = tokenizer.unknown_share(split.dialogs, split.kept)
            report[name]["unknown_word_share"] = round(share, 4)
        if data.glove:
            vectors = read_glove(local_path(data.glove), tokenizer, embedding_size)
            report["vocabulary"]["glove_coverage"] = round(len(vectors) / max(words, 1), 4)
    needed = feature_bytes(list(found.values()))
    free = shutil.disk_usage(working_folder(data_folder(data))).free
    return {**report, "disk": {"features_gb": round(needed / 1e9, 3), "free_gb": round(free / 1e9)}}


def _check_split(
    split: FoundSplit, settings: DataSettings, published: Tokenizer | None
) -> dict[str, Any]:
    dialogs, kept = split.dialogs, split.kept
    report: dict[str, Any] = {
        "dialogs": int(kept.sum()),
        "rounds": int(dialogs.metadata["round_counts"][kept].sum()),
        "left_out": split.chosen.left_out,
    }
    if passed_over := dialogs.metadata.get("dense_passed_over"):
        report["dense_passed_over"] = passed_over
    if isinstance(published, ChatTokenizer):  # It reads whole texts, so nothing is cut.
        for file in split.files or ():
            require_own_image_tokens(published.published, file.kind, with_weights=False)
    else:
        report |= _cut_counts(split, settings, published)
    if split.files:
        missing = split.missing_images
        report |= {
            "regions": max(int(file.region_counts.max()) for file in split.files),
            "width": split.files[0].width,
            "missing_images": len(missing),
            "missing_image_ids": listed_names(dialogs, missing),
        }
    return report


def _cut_counts(
    split: FoundSplit, settings: DataSettings, published: Tokenizer | None
) -> dict[str, int]:
    dialogs, counts = split.dialogs, {}
    for name in dialogs.POOLS:
        pool = published.encode_pool(dialogs, name) if published else dialogs.pool(name)
        lengths = np.diff(pool.offsets)[dialogs.utterances(name, split.kept)]
        counts[f"cut_{name}"] = int(np.sum(lengths > settings.length_of(name)))
    return counts
