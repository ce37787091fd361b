"""Words to ids."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

# The tokeniser splits at angle brackets, so no text can spell one of these.
SPECIAL_WORDS = ("<pad>", "<unk>", "<start>", "<end>")
PAD, UNKNOWN, START, END = range(len(SPECIAL_WORDS))


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    words: tuple[str, ...]

    @classmethod
    def from_counts(cls, counts: Mapping[str, int], min_count: int) -> Vocabulary:
        """The words seen at least `min_count` times, most frequent first."""
        frequent = [word for word, count in counts.items() if count >= min_count]
        return cls((*SPECIAL_WORDS, *sorted(frequent, key=lambda word: (-counts[word], word))))

    def __len__(self) -> int:
        return len(self.words)

    def ids(self, words: Sequence[str]) -> np.ndarray:
        return np.array([self._id_of.get(word, UNKNOWN) for word in words], np.int32)

    def unknown_share(self, counts: Mapping[str, int]) -> float:
        """Returns the share of all uses of words that are not in the vocabulary."""
        unknown = sum(count for word, count in counts.items() if word not in self._id_of)
        return unknown / sum(counts.values())

    @functools.cached_property
    def _id_of(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words)}

    def text(self, ids: Sequence[int]) -> str:
        return " ".join(self.words[index] for index in ids if index not in (PAD, START, END))


def marked(tokens: Any, start: bool = True) -> Any:
    """Sentences [..., L] of NumPy or JAX with START before and END after. Blanks stay blank."""
    xp = tokens.__array_namespace__()
    real = (tokens[..., :1] != PAD).astype(tokens.dtype)
    tokens = xp.concat([START * real] * start + [tokens, PAD * real], axis=-1)
    at_end = xp.arange(tokens.shape[-1]) == (tokens != PAD).sum(axis=-1, keepdims=True)
    return xp.where(at_end, END * real, tokens)
