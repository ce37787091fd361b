"""Text to words."""

import functools
import zlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

_PLAIN_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


@functools.cache
def _nltk_tokenizer() -> Callable[[str], list[str]]:
    from nltk.tokenize import NLTKWordTokenizer  # A second to import; only preparing needs it.

    return NLTKWordTokenizer().tokenize


@functools.cache
def _tweet_tokenizer() -> Callable[[str], list[str]]:
    from nltk.tokenize import TweetTokenizer

    return TweetTokenizer(match_phone_numbers=False).tokenize


def normalized(text: str) -> str:
    return " ".join(text.lower().translate(_PLAIN_QUOTES).split())


def text_hashes(texts: Iterable[str]) -> np.ndarray:
    """Returns a number for each text that ignores its letter case and its blanks."""
    plain = (" ".join(text.lower().split()).encode(errors="surrogatepass") for text in texts)
    return np.fromiter(map(zlib.crc32, plain), np.uint64)


def tokenize(text: str) -> list[str]:
    return _nltk_tokenizer()(normalized(text))


def tokenize_question(text: str) -> list[str]:
    return _as_question(tokenize(text))


def tokenize_game_question(text: str) -> list[str]:
    """Splits as the official GuessWhat?! code does, but gives no word that looks like `<pad>`."""
    words = _tweet_tokenizer()(normalized(text))
    return _as_question([word.strip("<>") or word for word in words])


def _as_question(words: list[str]) -> list[str]:
    """Returns the words and one final "?", whether or not the text has it."""
    while words and words[-1] == "?":
        words.pop()
    return [*words, "?"]


class TokenizedPool(NamedTuple):
    """Sentence i is `tokens[offsets[i] : offsets[i + 1]]`, as indices into a word list."""

    tokens: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, sentences: Iterable[list[str]], words: dict[str, int]) -> TokenizedPool:
        """Numbers the sentences' words by `words`, adding those that it lacks."""
        tokens: list[int] = []
        offsets = [0]
        for sentence in sentences:
            tokens.extend(words.setdefault(word, len(words)) for word in sentence)
            offsets.append(len(tokens))
        return cls(np.array(tokens, np.int32), np.array(offsets, np.int64))

    def word_counts(self, uses: np.ndarray, word_count: int) -> np.ndarray:
        """Returns how often each word occurs among the sentences `uses`, repeats included."""
        times = np.bincount(uses, minlength=len(self.offsets) - 1)
        weights = np.repeat(times, np.diff(self.offsets))
        return np.bincount(self.tokens, weights, minlength=word_count).astype(np.int64)
