"""The TFDS builder for VisDial's dialogs."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from hast_jax.console import progress, say
from hast_jax.tfds_builders.base import SourceBuilder, flattened, vector
from hast_jax.tfds_builders.text import TokenizedPool, tokenize, tokenize_question
from hast_jax.tfds_builders.visdial_files import NONE, Dialog, DialogFile, read_dialogs

DIALOGS_PER_SHARD = 20_000


class VisdialDialogs(SourceBuilder):
    """One split of VisDial v1.0 or v0.9 (Das et al., 2017), with its dense relevances.

    A record is a dialog of pool indices. The pools, as text and as words, are in the metadata.
    """

    VERSION = tfds.core.Version("1.0.0")
    SPLIT = "dialogs"
    FEATURES: ClassVar[dict[str, Any]] = {
        "image_id": np.int64,
        "questions": vector(np.int32),
        "answers": vector(np.int32),
        "options": vector(np.int32),
        "targets": vector(np.int32),
        "dense_rounds": vector(np.int32),
        "relevances": vector(np.float32),
    }

    def dialog(self, index: int) -> Dialog:
        flat = Dialog(**self.record(index))
        options = flat.options.reshape(len(flat.questions), -1)
        relevances = flat.relevances.reshape(-1, options.shape[1])
        return flat._replace(image_id=int(flat.image_id), options=options, relevances=relevances)

    def pool(self, name: str) -> TokenizedPool:
        return TokenizedPool(self.metadata[f"{name}_tokens"], self.metadata[f"{name}_offsets"])

    def word_counts(self) -> dict[str, int]:
        """Occurrences in captions, questions and true answers."""
        return dict(zip(self.metadata["words"], self.metadata["word_counts"].tolist(), strict=True))

    def _shard_iterators_per_split(self, dl_manager: object) -> dict[str, Any]:
        say(f"Preparing {' and '.join(self.origin.files)}")
        source = read_dialogs(*self.origin.paths)
        dialogs = source.dialogs
        self.metadata.update(
            _tokenized_pools(source),
            image_ids=np.array([dialog.image_id for dialog in dialogs], np.int64),
            annotated=np.array([dialog.relevances.any() for dialog in dialogs]),
            rounds=max(dialog.options.shape[0] for dialog in dialogs),
            candidates=max(dialog.options.shape[1] for dialog in dialogs),
            labelled=source.labelled,
            generated=source.generated,
        )

        def shard(start: int) -> Iterator[tuple[int, dict[str, Any]]]:
            for dialog in dialogs[start : start + DIALOGS_PER_SHARD]:
                yield dialog.image_id, flattened(dialog._asdict())

        starts = range(0, len(dialogs), DIALOGS_PER_SHARD)
        return {self.SPLIT: [functools.partial(shard, start) for start in starts]}


def _tokenized_pools(source: DialogFile) -> dict[str, Any]:
    asked = np.concatenate([dialog.questions for dialog in source.dialogs])
    answered = np.concatenate([dialog.answers for dialog in source.dialogs])
    offered = [dialog.options for dialog in source.dialogs]
    pools: dict[str, tuple[list[str], Callable[[str], list[str]], np.ndarray, list[np.ndarray]]] = {
        "captions": (source.captions, tokenize, np.arange(len(source.captions)), []),
        "questions": (source.questions, tokenize_question, asked, []),
        "answers": (source.answers, tokenize, answered[answered != NONE], offered),
    }
    words: dict[str, int] = {}
    metadata: dict[str, Any] = {}
    counted = []
    for name, (texts, split_words, said, also_needed) in pools.items():
        # A file cut from a larger one keeps pools that it barely uses. The spare slot is NONE's.
        needed = np.zeros(len(texts) + 1, bool)
        for indices in (said, *also_needed):
            needed[indices] = True
        entries = enumerate(progress(texts, desc=f"tokenising {name}"))
        pool = TokenizedPool.of(
            (split_words(text) if needed[i] else [] for i, text in entries), words
        )
        metadata |= {name: texts, f"{name}_tokens": pool.tokens, f"{name}_offsets": pool.offsets}
        counted.append((pool, said))
    counts = sum(pool.word_counts(said, len(words)) for pool, said in counted)
    return {**metadata, "words": list(words), "word_counts": counts}
