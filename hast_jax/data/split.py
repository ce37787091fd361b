"""A prepared split, seen through a run's vocabulary and length caps."""

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from hast_jax.core.console import say
from hast_jax.core.image_names import Names
from hast_jax.core.padding import NONE, distinct_sentences
from hast_jax.data.batch import Batch, BatchLayout, Regions
from hast_jax.data.finding import FoundSplit
from hast_jax.data.preparation import PreparedSplit
from hast_jax.data.settings import DataSettings
from hast_jax.pretrained.pieces import PieceTokenizer
from hast_jax.text.tokenizer import Tokenizer
from hast_jax.text.words import text_hashes
from hast_jax.tfds_builders.dialogs import DialogKey
from hast_jax.tfds_builders.feature_files import Image

BOXES, CLASS_NAMES = "boxes", "class names"


class Split:
    """Dialogs and images are read on demand; sentences are tables of vocabulary ids.

    Each table ends in a blank row, which is what the index NONE selects. Each task has a subclass.
    """

    BY_ROUND: ClassVar[tuple[str, ...]]  # These fields of a dialog have an entry for each round.

    def __init__(
        self, prepared: PreparedSplit, tokenizer: Tokenizer, settings: DataSettings
    ) -> None:
        self._prepared, self._dialogs, self.images = prepared, prepared.dialogs, prepared.images
        self.origin, self.left_out, self.tokenizer = prepared.origin, prepared.left_out, tokenizer
        self.settings, metadata = settings, self._dialogs.metadata
        self.candidates: int = metadata["candidates"]
        self.generated: bool = metadata["generated"]
        self.question_texts: list[str] = metadata["questions"]
        self.answer_texts: list[str] = metadata["answers"]
        self.answer_hashes = text_hashes(self.answer_texts)
        self._records = np.flatnonzero(prepared.kept)
        self._variants: Sequence[Any] = ()
        self.lengths: np.ndarray = metadata["round_counts"][self._records]

        tables = {
            name: tokenizer.table(
                tokenizer.encode_pool(self._dialogs, name), settings.length_of(name)
            )
            for name in self._dialogs.POOLS
        }
        self._tables, self.questions = tables, tables["questions"]
        # Answers that encode alike share a row, so that they tie exactly.
        distinct, row = distinct_sentences(tables["answers"][:-1])
        self.answers = np.concatenate([distinct, tables["answers"][-1:]])
        self.answer_row = np.append(row, np.int32(NONE))

    def __len__(self) -> int:
        return len(self._records)

    @property
    def rounds(self) -> int:
        return int(self.lengths.max())

    @property
    def scored_rounds(self) -> int:
        """Returns how many of a dialog's rounds have options, at most. They are its last ones."""
        return self.rounds

    @property
    def image_ids(self) -> np.ndarray:
        return self._dialogs.metadata["image_ids"][self._records]

    @property
    def image_names(self) -> Names:
        return {own: self._dialogs.image_names[own] for own in self.image_ids.tolist()}

    def key(self, index: int) -> DialogKey:
        return self._dialogs.key(int(self._records[index]))

    def keys(self) -> list[DialogKey]:
        return list(map(self.key, range(len(self))))

    @functools.cached_property
    def answer_shares(self) -> np.ndarray:
        """Returns how often the split says each answer of its pool."""
        said = self._dialogs.utterances("answers", self._chosen())
        return (np.bincount(said, minlength=len(self.answer_texts)) / len(said)).astype(np.float32)

    def dialog(self, index: int) -> Any:
        """Returns the task's record of a dialog, with its options in the order that models see."""
        return self._variants[index] if self._variants else self._ordered(self.listed_dialog(index))

    def _ordered(self, listed: Any) -> Any:
        return listed

    def batch(
        self, ids: np.ndarray, regions: Regions | None, layout: BatchLayout, rounds: int
    ) -> Batch:
        """Does the task's part of `make_batch`."""
        raise NotImplementedError

    def listed_dialog(self, index: int) -> Any:
        """Returns the dialog with its options as its file lists them."""
        return self._dialogs.dialog(int(self._records[index]))

    def image(self, index: int) -> np.ndarray:
        """Returns the regions [R, F] of that dialog's image."""
        return self.picture(index).features

    def picture(self, index: int) -> Image:
        """Returns that dialog's image, with its classes if the model reads them."""
        assert self.images is not None
        image_id = int(self._dialogs.metadata["image_ids"][self._records[index]])
        return self.images.image(image_id)._replace(classes=self.classes(image_id))

    def classes(self, image_id: int) -> list[str]:
        named = CLASS_NAMES in self.region_details
        return self.images.classes(image_id) if self.images and named else []

    @functools.cached_property
    def region_details(self) -> tuple[str, ...]:
        """Returns what a model gets of the regions besides their features."""
        if not (self.images and isinstance(self.tokenizer, PieceTokenizer)):
            return ()
        named = self.settings.class_names and self.images.has_classes
        return (BOXES,) * self.images.has_boxes + (CLASS_NAMES,) * named

    def token_counts(self, pool: str) -> np.ndarray:
        """Returns the lengths [dialogs, T] of the questions or answers. Captions have T = 1."""
        if pool not in self._tables:
            return np.zeros((len(self), 1), int)
        counts = np.count_nonzero(self._tables[pool], axis=1)
        if pool == "captions":
            return counts[self._records, None]
        asked, metadata = np.arange(self.rounds) < self.lengths[:, None], self._dialogs.metadata
        said = np.full(asked.shape, NONE)
        if self._variants:
            said[asked] = np.concatenate([getattr(dialog, pool) for dialog in self._variants])
        else:
            starts = np.cumulative_sum(metadata["round_counts"], include_initial=True)
            places = starts[self._records, None] + np.arange(self.rounds)
            said[asked] = metadata[f"{pool}_said"][places[asked]]
        return counts[said]

    def caption_text(self, index: int) -> str:
        return ""

    def answer_words(self, answers: np.ndarray) -> np.ndarray:
        """Returns the word ids of `answers`, which index the file's pool."""
        return self.answers[self.answer_row[answers]]

    def training_answers(self) -> list[tuple[str, list[int]]]:
        """Returns the text and word ids of each answer that a conversation may give."""
        return []

    def annotated(self) -> np.ndarray:
        """Marks the dialogs that have a dense label with a relevant option."""
        return self._dialogs.metadata["annotated"][self._records]

    def fingerprints(self) -> np.ndarray:
        """Returns a number for each dialog that is the same in any file."""
        return self._dialogs.metadata["fingerprints"][self._records]

    def image_fingerprints(self) -> np.ndarray:
        return self._prepared.image_fingerprints(self._records)

    def mention_unknown_words(self, name: str) -> None:
        """Says so if the model cannot read most of the split, as with text that has no blanks."""
        share = self.tokenizer.unknown_share(self._dialogs, self._chosen())
        if share > 0.5:
            say(
                f"Most words of {name} ({share:.0%}) are unknown to the model, so its scores mean "
                f"little. {self.tokenizer.cure_for_unknown}"
            )

    def _chosen(self) -> np.ndarray:
        return np.isin(np.arange(len(self._dialogs.metadata["image_ids"])), self._records)

    def by_image_id(self, limit: int | None = None) -> Split:
        """Returns the dialogs, or the first `limit`, in an order that ignores their file's."""
        return self.subset(np.lexsort((self.fingerprints(), self.image_ids))[:limit])

    def subset(self, chosen: np.ndarray | slice) -> Split:
        subset = copy.copy(self)
        subset._records, subset.lengths = self._records[chosen], self.lengths[chosen]
        vars(subset).pop("answer_shares", None)
        return subset

    def variants(self, indices: Sequence[int], dialogs: Sequence[Any]) -> Split:
        """Returns edited `dialogs`, each with the image and caption that `indices` names."""
        variants = self.subset(np.asarray(indices))
        variants._variants = dialogs
        variants.lengths = np.array([len(dialog.questions) for dialog in dialogs])
        return variants


def training_splits(
    prepared: Mapping[str, PreparedSplit],
    tokenizer: Tokenizer,
    settings: DataSettings,
    whole_photos: bool = True,
) -> dict[str, Split]:
    """Returns a run's train and val. With `train_on_val`, they are two parts of the val file."""
    splits = {name: settings.open_split(split, tokenizer) for name, split in prepared.items()}
    if not settings.train_on_val:
        return splits
    whole, val = splits["val"], prepared["val"]
    trains = _training_part(val, settings.train_on_val, whole_photos)[val.kept]
    return {"train": whole.subset(trains), "val": whole if trains.all() else whole.subset(~trains)}


def training_tokenizer(
    splits: Mapping[str, PreparedSplit | FoundSplit], settings: DataSettings
) -> Tokenizer:
    if settings.train_on_val:
        val = splits["val"]
        counts = val.dialogs.word_counts(_training_part(val, settings.train_on_val))
    else:
        counts = splits["train"].dialogs.word_counts(splits["train"].kept)
    counts |= {word: max(counts[word], settings.min_word_count) for word in settings.reserved_words}
    return Tokenizer.from_counts(counts, settings.min_word_count)


def _training_part(
    split: PreparedSplit | FoundSplit, share: float, whole_photos: bool = True
) -> np.ndarray:
    """Marks that share by fingerprint, so that it is the same for every seed and file order.

    With `whole_photos`, the dialogs about one photo are all marked, or none of them is.
    """
    metadata, trains = split.dialogs.metadata, split.kept.copy()
    place = metadata["fingerprints"][split.kept].argsort().argsort()
    if whole_photos:
        _, photo = np.unique_inverse(metadata["image_ids"][split.kept])
        first_place = np.full(len(place), len(place))
        np.minimum.at(first_place, photo, place)
        place = first_place[photo]
    trains[split.kept] = place <= np.sort(place)[max(round(share * len(place)), 1) - 1]
    return trains
