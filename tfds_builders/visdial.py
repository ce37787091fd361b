"""The TFDS builder for VisDial's dialogs."""

import functools
import hashlib
from collections.abc import Iterator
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

    def word_counts(self, chosen: np.ndarray | None = None) -> dict[str, int]:
        """Occurrences in captions, questions and true answers, in all dialogs or the `chosen`."""
        words, counts = self.metadata["words"], self.metadata["word_counts"]
        if chosen is not None:
            records = np.flatnonzero(chosen)
            said = _said(records, [self.dialog(int(record)) for record in records])
            counts = sum(self.pool(name).word_counts(said[name], len(words)) for name in said)
        return dict(zip(words, counts.tolist(), strict=True))

    def fingerprints(self) -> np.ndarray:
        """A number for each dialog that is the same in any file. An image id alone is not."""
        pairs = zip(self.metadata["image_ids"], self.metadata["captions"], strict=True)
        texts = (" ".join([str(image_id), *caption.lower().split()]) for image_id, caption in pairs)
        digests = (hashlib.sha256(text.encode(errors="replace")).digest()[:8] for text in texts)
        return np.frombuffer(b"".join(digests), "<u8")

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


def _said(captions: np.ndarray, dialogs: list[Dialog]) -> dict[str, np.ndarray]:
    """The entries of each pool that those dialogs say, with repeats."""
    answers = np.concatenate([dialog.answers for dialog in dialogs])
    questions = np.concatenate([dialog.questions for dialog in dialogs])
    return {"captions": captions, "questions": questions, "answers": answers[answers != NONE]}


def _tokenized_pools(source: DialogFile) -> dict[str, Any]:
    said = _said(np.arange(len(source.dialogs)), source.dialogs)
    words: dict[str, int] = {}
    metadata: dict[str, Any] = {}
    pools = {}
    for name in said:
        texts = getattr(source, name)
        # A file cut from a larger one keeps pools that it barely uses. The spare slot is NONE's.
        needed = np.zeros(len(texts) + 1, bool)
        needed[said[name]] = True
        if name == "answers":
            for dialog in source.dialogs:
                needed[dialog.options] = True
        split_words = tokenize_question if name == "questions" else tokenize
        entries = enumerate(progress(texts, desc=f"tokenising {name}"))
        sentences = (split_words(text) if needed[index] else [] for index, text in entries)
        pool = pools[name] = TokenizedPool.of(sentences, words)
        metadata |= {name: texts, f"{name}_tokens": pool.tokens, f"{name}_offsets": pool.offsets}
    counts = sum(pools[name].word_counts(said[name], len(words)) for name in said)
    return {**metadata, "words": list(words), "word_counts": counts}
