"""The tokenizer, which turns text into the word ids of a run's vocabulary."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from hast_jax.core import limits
from hast_jax.core.padding import PAD
from hast_jax.text.words import TokenizedPool, tokenize, tokenize_question

# Text is split at angle brackets, so no text can spell one of these.
SPECIAL_WORDS = ("<pad>", "<unk>", "<start>", "<end>")


@dataclasses.dataclass(frozen=True)
class Tokenizer:
    """Only the id of padding is fixed for all code. The other special ids are asked for here."""

    words: tuple[str, ...] = dataclasses.field(repr=False)
    unknown, start, end = range(1, len(SPECIAL_WORDS))
    cure_for_unknown: ClassVar[str] = (
        "A word needs blanks around it, and data.min_word_count uses in train."
    )

    @classmethod
    def from_counts(cls, counts: Mapping[str, int], min_count: int) -> Tokenizer:
        """Keeps the words that were seen at least `min_count` times, most frequent first."""
        frequent = [word for word, count in counts.items() if count >= min_count]
        return cls((*SPECIAL_WORDS, *sorted(frequent, key=lambda word: (-counts[word], word))))

    def __len__(self) -> int:
        return len(self.words)

    def ids(self, words: Sequence[str]) -> np.ndarray:
        return np.array([self._id_of.get(word, self.unknown) for word in words], np.int32)

    def text(self, ids: Sequence[int]) -> str:
        return " ".join(self.words[own] for own in ids if own not in (PAD, self.start, self.end))

    def shown(self, words: Sequence[str]) -> list[str]:
        """Returns words of the vocabulary as a reader would spell them."""
        return list(words)

    def split(self, text: str, pool: str) -> list[str]:
        """Returns the words of one of the "captions", "questions" or "answers"."""
        split_words = tokenize_question if pool == "questions" else tokenize
        return split_words(text[: limits.TEXT_CHARACTERS])

    def unknown_words(self, text: str, pool: str, count: int) -> list[str]:
        """Returns the unknown ones among the first `count` words, which are all that is read."""
        return [word for word in self.split(text, pool)[:count] if word not in self._id_of]

    def encode_pool(self, dialogs: Any, name: str) -> TokenizedPool:
        """Returns the ids of the "captions", "questions" or "answers" of prepared dialogs."""
        pool = dialogs.pool(name)
        return pool._replace(tokens=self.ids(dialogs.metadata["words"])[pool.tokens])

    def table(self, pool: TokenizedPool, cap: int) -> np.ndarray:
        """Returns a pool's ids as a table [S + 1, L]. The last row is blank."""
        lengths = np.minimum(np.diff(pool.offsets), cap)
        # Sentences shorter than the cap make for a narrower table, and less attention work.
        table = np.full((len(lengths) + 1, lengths.max(initial=1)), PAD, np.int32)
        table[:-1, 0] = self.unknown  # It stays where a sentence is empty.
        sentence, position = np.nonzero(np.arange(table.shape[1]) < lengths[:, None])
        table[sentence, position] = pool.tokens[pool.offsets[sentence] + position]
        return table

    def add_start_end(self, tokens: Any, start: bool = True) -> Any:
        """Puts the start and end ids around sentences [..., L] of NumPy or JAX, unless blank."""
        xp = tokens.__array_namespace__()
        real = (tokens[..., :1] != PAD).astype(tokens.dtype)
        tokens = xp.concat([self.start * real] * start + [tokens, PAD * real], axis=-1)
        at_end = xp.arange(tokens.shape[-1]) == (tokens != PAD).sum(axis=-1, keepdims=True)
        return xp.where(at_end, self.end * real, tokens)

    def unknown_share(self, dialogs: Any, chosen: np.ndarray) -> float:
        """Returns the share of unknown words in all that the `chosen` prepared dialogs say."""
        counts = sum(
            self.encode_pool(dialogs, name).word_counts(dialogs.utterances(name, chosen), len(self))
            for name in dialogs.POOLS
        )
        return float(np.asarray(counts)[self.unknown] / np.sum(counts))

    @functools.cached_property
    def _id_of(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words)}
