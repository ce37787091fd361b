"""The config's `data` section. Each task has a subclass, which knows the task's files."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from hast_jax.core.keys import at_least, one_of
from hast_jax.text.tokenizer import Tokenizer
from hast_jax.tfds_builders.dialog_builder import DialogBuilder
from hast_jax.tfds_builders.source_folder import VERSIONS

if TYPE_CHECKING:
    from hast_jax.data.preparation import PreparedSplit
    from hast_jax.data.split import Split

FILE_KEYS = "dialogs", "train_dialogs", "val_dialogs", "test_dialogs", "train_dense", "val_dense"


class Selection(NamedTuple):
    kept: np.ndarray  # [dialogs]
    left_out: dict[str, int]


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataSettings:
    dataset: str = "visdial"
    source_dir: str = ""
    dialogs: str = ""
    train_dialogs: str = ""
    val_dialogs: str = ""
    test_dialogs: str = ""
    train_dense: str = ""
    val_dense: str = ""
    val_share: float = at_least(0, below=1, default=0.2)
    data_dir: str = ""
    features: str = "auto"
    version: str = one_of("auto", *VERSIONS)
    statuses: str = "success"
    skip_missing_images: bool = False
    class_names: bool = True
    glove: str = ""
    generated_dialogs: int = at_least(0, default=0)
    train_on_val: float = at_least(0, default=0.0)
    train_limit: int = at_least(0, default=0)
    val_limit: int = at_least(0, default=0)
    min_word_count: int = at_least(1, default=5)
    caption_length: int = at_least(1, default=40)
    question_length: int = at_least(1, default=20)
    answer_length: int = at_least(1, default=20)

    builder: ClassVar[type[DialogBuilder]]
    versions: ClassVar[tuple[str, ...]]  # These are the versions of the task's files.
    features_optional: ClassVar[bool] = False  # Then `features=auto` may find none.
    reserved_words: ClassVar[tuple[str, ...]] = ()  # The vocabulary has these, however rare.
    write_generated: ClassVar[Callable[[Path, str, range], None]]

    @property
    def has_features(self) -> bool:
        return self.features.lower() != "none"

    @property
    def source_version(self) -> str:
        """Returns the version of the files to look for, which may be `auto`."""
        return self.version if len(self.versions) > 1 else self.versions[0]

    def length_of(self, pool: str) -> int:
        """Returns the cap on the words of "captions", "questions" or "answers"."""
        return getattr(self, f"{pool.removesuffix('s')}_length")

    def select(self, dialogs: DialogBuilder) -> Selection:
        """Returns which dialogs of a file are used, and why the others are not."""
        return Selection(np.ones(len(dialogs.metadata["image_ids"]), bool), {})

    def open_split(self, prepared: PreparedSplit, tokenizer: Tokenizer) -> Split:
        raise NotImplementedError
