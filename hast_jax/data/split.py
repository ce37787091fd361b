"""A prepared split, seen through a run's vocabulary and length caps."""

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hast_jax.core.console import say
from hast_jax.data.finding import FoundSplit
from hast_jax.data.preparation import PreparedSplit
from hast_jax.models.text.lstm.plan import distinct_sentences
from hast_jax.recipes.settings import DataSettings
from hast_jax.tasks.visdial.option_order import fixed_order, reordered
from hast_jax.text.tokenizer import PAD, UNKNOWN, Vocabulary
from hast_jax.text.words import TokenizedPool, text_hashes
from hast_jax.tfds_builders.guesswhat import ANSWER_WORDS
from hast_jax.tfds_builders.records import NONE


class Split:
    """Dialogs and images are read on demand; sentences are tables of vocabulary ids.

    Each table ends in a blank row, which is what the index NONE selects.
    """

    def __init__(
        self, prepared: PreparedSplit, vocabulary: Vocabulary, settings: DataSettings
    ) -> None:
        self._prepared, self._dialogs, self.images = prepared, prepared.dialogs, prepared.images
        self._vocabulary = vocabulary
        self.origin, self.left_out, self.games = prepared.origin, prepared.left_out, settings.games
        metadata = self._dialogs.metadata
        self.candidates: int = metadata["candidates"]
        self.generated: bool = metadata["generated"]
        self.question_texts: list[str] = metadata["questions"]
        self.answer_texts: list[str] = metadata["answers"]
        self.answer_hashes = text_hashes(self.answer_texts)
        self.own_lists: bool = metadata.get("own_lists", self.origin.version == "own")
        self._records = np.flatnonzero(prepared.kept)
        self._variants: Sequence[Any] = ()
        self.lengths: np.ndarray = metadata["round_counts"][self._records]

        ids = vocabulary.ids(metadata["words"])
        tables = {
            name: _table(self._dialogs.pool(name), ids, settings.length_of(name))
            for name in self._dialogs.POOLS
        }
        self._captions, self.questions = tables.get("captions"), tables["questions"]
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
    def image_ids(self) -> np.ndarray:
        return self._dialogs.metadata["image_ids"][self._records]

    @functools.cached_property
    def answer_shares(self) -> np.ndarray:
        """How often the split says each answer of its pool."""
        said = self._dialogs.said("answers", self._chosen())
        return (np.bincount(said, minlength=len(self.answer_texts)) / len(said)).astype(np.float32)

    def dialog(self, index: int) -> Any:
        """Returns a `Game`, or a `Dialog` with its options in the order that models see."""
        if self._variants:
            return self._variants[index]
        listed = self.listed_dialog(index)
        return listed if self.games else reordered(listed, fixed_order(listed, self.answer_hashes))

    def listed_dialog(self, index: int) -> Any:
        """Returns the dialog with its options as its file lists them."""
        return self._dialogs.dialog(int(self._records[index]))

    def image(self, index: int) -> np.ndarray:
        """The regions [R, F] of that dialog's image."""
        assert self.images is not None
        image_id = self._dialogs.metadata["image_ids"][self._records[index]]
        return self.images.image(int(image_id)).features

    def captions(self, indices: np.ndarray) -> np.ndarray:
        assert self._captions is not None
        return self._captions[np.where(indices == NONE, NONE, self._records[indices])]

    def caption_text(self, index: int) -> str:
        return "" if self.games else self._dialogs.metadata["captions"][self._records[index]]

    def answer_words(self, answers: np.ndarray) -> np.ndarray:
        """From indices into the file's pool."""
        return self.answers[self.answer_row[answers]]

    def said_answers(self) -> list[tuple[str, list[int]]]:
        """The text and word ids of each true answer, most frequent first, once for each row."""
        by_use = np.argsort(-self.answer_shares, kind="stable")[
            : np.count_nonzero(self.answer_shares)
        ]
        _, first = np.unique(self.answer_row[by_use], return_index=True)
        answers = by_use[np.sort(first)]
        return [
            (self.answer_texts[answer].strip(), [word for word in words if word != PAD])
            for answer, words in zip(answers, self.answer_words(answers).tolist(), strict=True)
        ]

    def annotated(self) -> np.ndarray:
        """Which dialogs have a dense label with a relevant option."""
        return self._dialogs.metadata["annotated"][self._records]

    def fingerprints(self) -> np.ndarray:
        """A number for each dialog that is the same in any file."""
        return self._dialogs.metadata["fingerprints"][self._records]

    def image_fingerprints(self) -> np.ndarray:
        return self._prepared.image_fingerprints(self._records)

    def mention_unknown_words(self, name: str) -> None:
        """Says so if the model cannot read most of the split, as with text that has no blanks."""
        share = self._vocabulary.unknown_share(self._dialogs.word_counts(self._chosen()))
        if share > 0.5:
            say(
                f"Most words of {name} ({share:.0%}) are unknown to the model, so its scores mean "
                "little. A word needs blanks around it, and data.min_word_count uses in train."
            )

    def _chosen(self) -> np.ndarray:
        return np.isin(np.arange(len(self._dialogs.metadata["image_ids"])), self._records)

    def by_image_id(self) -> Split:
        """Returns the same dialogs in an order that does not depend on their file's."""
        return self.subset(np.lexsort((self.fingerprints(), self.image_ids)))

    def subset(self, chosen: np.ndarray | slice) -> Split:
        subset = copy.copy(self)
        subset._records, subset.lengths = self._records[chosen], self.lengths[chosen]
        vars(subset).pop("answer_shares", None)
        return subset

    def variants(self, indices: Sequence[int], dialogs: Sequence[Any]) -> Split:
        """Edited `dialogs`, each with the image and caption of the one that `indices` names."""
        variants = self.subset(np.asarray(indices))
        variants._variants = dialogs
        variants.lengths = np.array([len(dialog.questions) for dialog in dialogs])
        return variants


def training_splits(
    prepared: Mapping[str, PreparedSplit], vocabulary: Vocabulary, settings: DataSettings
) -> dict[str, Split]:
    """A run's train and val. With `train_on_val`, they are two parts of the val file."""
    splits = {name: Split(split, vocabulary, settings) for name, split in prepared.items()}
    if not settings.train_on_val:
        return splits
    whole, val = splits["val"], prepared["val"]
    trains = _training_part(val, settings.train_on_val)[val.kept]
    return {"train": whole.subset(trains), "val": whole if trains.all() else whole.subset(~trains)}


def training_vocabulary(
    splits: Mapping[str, PreparedSplit | FoundSplit], settings: DataSettings
) -> Vocabulary:
    if settings.train_on_val:
        val = splits["val"]
        counts = val.dialogs.word_counts(_training_part(val, settings.train_on_val))
    else:
        counts = splits["train"].dialogs.word_counts(splits["train"].kept)
    if settings.games:  # HAST says each of them, however rare.
        counts |= {word: max(counts[word], settings.min_word_count) for word in ANSWER_WORDS}
    return Vocabulary.from_counts(counts, settings.min_word_count)


def _training_part(split: PreparedSplit | FoundSplit, share: float) -> np.ndarray:
    """By fingerprint, so that it is the same for every seed and file order."""
    place = split.dialogs.metadata["fingerprints"][split.kept].argsort().argsort()
    trains = split.kept.copy()
    trains[split.kept] = place < max(round(share * len(place)), 1)
    return trains


def _table(pool: TokenizedPool, ids: np.ndarray, cap: int) -> np.ndarray:
    lengths = np.minimum(np.diff(pool.offsets), cap)
    # Sentences shorter than the cap make for a narrower table, and less attention work.
    table = np.full((len(lengths) + 1, max(lengths.max(), 1)), PAD, np.int32)
    table[:-1, 0] = UNKNOWN  # stays where a sentence is empty
    sentence, position = np.nonzero(np.arange(table.shape[1]) < lengths[:, None])
    table[sentence, position] = ids[pool.tokens[pool.offsets[sentence] + position]]
    return table
