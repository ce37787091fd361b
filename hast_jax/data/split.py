"""A prepared split, seen through a run's vocabulary and length caps."""

import copy
from collections.abc import Mapping

import numpy as np

from hast_jax.data.prefix_tree import distinct_sentences
from hast_jax.data.preparation import PreparedSplit
from hast_jax.data.vocabulary import PAD, UNKNOWN, Vocabulary
from hast_jax.settings import DataSettings
from hast_jax.tfds_builders.text import TokenizedPool
from hast_jax.tfds_builders.visdial_files import NONE, Dialog


class Split:
    """Dialogs and images are read on demand; sentences are tables of vocabulary ids.

    Each table ends in a blank row, which is what the index NONE selects.
    """

    def __init__(
        self, prepared: PreparedSplit, vocabulary: Vocabulary, settings: DataSettings
    ) -> None:
        self._dialogs, self.images = prepared.dialogs, prepared.images
        metadata = self._dialogs.metadata
        self.rounds: int = metadata["rounds"]
        self.candidates: int = metadata["candidates"]
        self.generated: bool = metadata["generated"]
        self.question_texts: list[str] = metadata["questions"]
        self._records = np.arange(len(metadata["image_ids"]))
        self._image_rows = self.images.rows_of(metadata["image_ids"]) if self.images else []

        ids = vocabulary.ids(metadata["words"])
        self.captions = _table(self._dialogs.pool("captions"), ids, settings.caption_length)
        self.questions = _table(self._dialogs.pool("questions"), ids, settings.question_length)
        answers = _table(self._dialogs.pool("answers"), ids, settings.answer_length)
        # Answers that encode alike share a row, so that they tie exactly.
        distinct, row = distinct_sentences(answers[:-1])
        self.answers = np.concatenate([distinct, answers[-1:]])
        self.answer_row = np.append(row, np.int32(NONE))

    def __len__(self) -> int:
        return len(self._records)

    def dialog(self, index: int) -> Dialog:
        return self._dialogs.dialog(int(self._records[index]))

    def image(self, index: int) -> np.ndarray:
        """The regions [R, F] of that dialog's image."""
        assert self.images is not None
        return self.images.features(self._image_rows[self._records[index]])

    def annotated(self) -> np.ndarray:
        """Which dialogs have a dense label with a relevant option."""
        return self._dialogs.metadata["annotated"][self._records]

    def fingerprints(self) -> np.ndarray:
        return self._dialogs.fingerprints()[self._records]

    def subset(self, chosen: np.ndarray) -> "Split":
        """The dialogs where `chosen` is true."""
        subset = copy.copy(self)
        subset._records = self._records[chosen]
        subset.captions = self.captions[np.append(chosen, True)]
        return subset


def training_splits(
    prepared: Mapping[str, PreparedSplit], vocabulary: Vocabulary, settings: DataSettings
) -> dict[str, Split]:
    """A run's train and val. With `train_on_val`, they are two parts of the val file."""
    splits = {name: Split(split, vocabulary, settings) for name, split in prepared.items()}
    if not settings.train_on_val:
        return splits
    whole, trains = splits["val"], _training_part(prepared["val"], settings.train_on_val)
    return {"train": whole.subset(trains), "val": whole if trains.all() else whole.subset(~trains)}


def training_vocabulary(
    prepared: Mapping[str, PreparedSplit], settings: DataSettings
) -> Vocabulary:
    if settings.train_on_val:
        val = prepared["val"]
        counts = val.dialogs.word_counts(_training_part(val, settings.train_on_val))
    else:
        counts = prepared["train"].dialogs.word_counts()
    return Vocabulary.from_counts(counts, settings.min_word_count)


def _training_part(split: PreparedSplit, share: float) -> np.ndarray:
    """By fingerprint, so that it is the same for every seed and file order."""
    place = split.dialogs.fingerprints().argsort().argsort()
    return place < max(round(share * len(place)), 1)


def _table(pool: TokenizedPool, ids: np.ndarray, cap: int) -> np.ndarray:
    lengths = np.minimum(np.diff(pool.offsets), cap)
    # Sentences shorter than the cap make for a narrower table, and less attention work.
    table = np.full((len(lengths) + 1, max(lengths.max(), 1)), PAD, np.int32)
    table[:-1, 0] = UNKNOWN  # stays where a sentence is empty
    sentence, position = np.nonzero(np.arange(table.shape[1]) < lengths[:, None])
    table[sentence, position] = ids[pool.tokens[pool.offsets[sentence] + position]]
    return table
