"""The TFDS builder for VisDial's dialogs."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from hast_jax.core.console import progress, say
from hast_jax.text.words import tokenize, tokenize_question
from hast_jax.tfds_builders.base import vector
from hast_jax.tfds_builders.dialog_builder import DialogBuilder
from hast_jax.tfds_builders.dialogs import Dialog, DialogFile
from hast_jax.tfds_builders.source_folder import dialog_files
from hast_jax.tfds_builders.visdial_files import read_dialogs


class VisdialDialogs(DialogBuilder):
    """One split of VisDial v1.0 or v0.9 (Das et al., 2017), with its dense relevances."""

    VERSION = tfds.core.Version("2.1.0")
    # Its records are alike, but it dropped the options of JSONL and built lists in file order.
    SUPPORTED_VERSIONS: ClassVar[list[tfds.core.Version]] = [tfds.core.Version("2.0.0")]
    POOLS = ("captions", "questions", "answers")
    FEATURES: ClassVar[dict[str, Any]] = {
        "image_id": np.int64,
        "questions": vector(np.int32),
        "answers": vector(np.int32),
        "options": vector(np.int32),
        "targets": vector(np.int32),
        "dense_rounds": vector(np.int32),
        "relevances": vector(np.float32),
    }

    @classmethod
    def source_files(cls, folder: Path, split: str, source_version: str) -> list[Path]:
        return dialog_files(folder, source_version, split).paths

    def dialog(self, index: int) -> Dialog:
        flat = Dialog(**self.record(index))
        options = flat.options.reshape(len(flat.questions), -1)
        relevances = flat.relevances.reshape(-1, options.shape[1])
        return flat._replace(image_id=int(flat.image_id), options=options, relevances=relevances)

    def _shard_iterators_per_split(self, dl_manager: object) -> dict[str, Any]:
        say(f"Preparing {' and '.join(self.origin.files)}")
        source = read_dialogs(*self.origin.paths)
        dialogs = source.dialogs
        self._store_pools(vars(source), lambda name: _sentences(source, name))
        self.metadata.update(
            annotated=np.array([dialog.relevances.any() for dialog in dialogs]),
            candidates=max(dialog.options.shape[1] for dialog in dialogs),
            labelled=source.labelled,
            generated=source.generated,
            own_lists=source.own_lists,
            dense_passed_over=source.dense_passed_over,
        )
        if any(
            key != (dialog.image_id, "") for key, dialog in zip(source.keys, dialogs, strict=True)
        ):
            self.metadata["keys"] = source.keys
        return self._store_dialogs(dialogs, _identities(source))


def _identities(source: DialogFile) -> Iterator[str]:
    for dialog, key, caption in zip(source.dialogs, source.keys, source.captions, strict=True):
        said: Iterable[str] = ()
        if key.dialog or not caption:  # Then an image and a caption may fit other dialogs too.
            said = (source.questions[own] for own in dialog.questions)
        yield " ".join([str(dialog.image_id), caption, key.dialog, *said])


def _sentences(source: DialogFile, name: str) -> Iterator[list[str]]:
    texts = getattr(source, name)
    # A file cut from a larger one keeps pools that it barely uses. The spare slot is NONE's.
    needed = np.full(len(texts) + 1, name == "captions")
    for dialog in source.dialogs:
        if name == "questions":
            needed[dialog.questions] = True
        elif name == "answers":
            needed[dialog.answers] = needed[dialog.options] = True
    split_words = tokenize_question if name == "questions" else tokenize
    for index, text in enumerate(progress(texts, desc=f"tokenising {name}")):
        yield split_words(text) if needed[index] else []
