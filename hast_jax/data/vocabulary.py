"""Words to ids."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

# The tokeniser splits at angle brackets, so no text can spell one of these.
SPECIAL_WORDS = ("<pad>", "<unk>", "<start>", "<end>")
PAD, UNKNOWN, START, END = range(len(SPECIAL_WORDS))


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    words: tuple[str, ...]

    @classmethod
    def from_counts(cls, counts: Mapping[str, int], min_count: int) -> "Vocabulary":
        """The words seen at least `min_count` times, most frequent first."""
        frequent = [word for word, count in counts.items() if count >= min_count]
        return cls((*SPECIAL_WORDS, *sorted(frequent, key=lambda word: (-counts[word], word))))

    def __len__(self) -> int:
        return len(self.words)

    def ids(self, words: Sequence[str]) -> np.ndarray:
        id_of = {word: index for index, word in enumerate(self.words)}
        return np.array([id_of.get(word, UNKNOWN) for word in words], np.int32)
