"""A published model's own tokenizer, which splits words into pieces."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tokenizers

from hast_jax.core import limits
from hast_jax.core.files import cut_off
from hast_jax.core.padding import PAD
from hast_jax.errors import UserError
from hast_jax.pretrained.published import TOKENIZER, Published
from hast_jax.text.tokenizer import Tokenizer
from hast_jax.text.words import TokenizedPool

_ALONE: dict[str, Any] = {"add_special_tokens": False, "encode_special_tokens": True}
_QUESTION_MARKS = "?\N{FULLWIDTH QUESTION MARK}\N{ARABIC QUESTION MARK}"


def read_tokenizer(path: Path) -> tokenizers.CompiledTokenizer:
    try:
        editable = tokenizers.Tokenizer.from_file(path)
        editable.padding = editable.truncation = None
        return editable.compile()
    except ValueError as error:
        raise cut_off(path, str(error)[:100]) from error


@dataclasses.dataclass(frozen=True, kw_only=True)
class PieceTokenizer(Tokenizer):
    """Each id is the published one plus 1, so that 0 is padding for every model."""

    published: Published
    compiled: tokenizers.CompiledTokenizer = dataclasses.field(repr=False, compare=False)
    unknown: int
    start: int
    end: int
    cure_for_unknown: ClassVar[str] = (
        "For another script, set model.pretrained to a multilingual model, such as "
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2."
    )

    @classmethod
    def of(cls, published: Published) -> PieceTokenizer:
        path = published.folder / TOKENIZER
        compiled = read_tokenizer(path)
        vocabulary, count = compiled.get_vocab(), published.size("vocab_size")
        frame = compiled.encode("").ids
        unknown = [vocabulary[name] for name in ("[UNK]", "<unk>") if name in vocabulary]
        if len(frame) != 2 or not unknown or max(vocabulary.values()) >= count:
            raise UserError(f"{path} is not the tokenizer of the BERT or RoBERTa model beside it.")
        words = [""] * (1 + count)
        for piece, number in vocabulary.items():
            words[1 + number] = piece
        ids = {"unknown": 1 + unknown[0], "start": 1 + frame[0], "end": 1 + frame[1]}
        return cls(tuple(words), published=published, compiled=compiled, **ids)

    def text(self, ids: Sequence[int]) -> str:
        return self.compiled.decode([own - 1 for own in ids if own != PAD]).strip()

    def shown(self, words: Sequence[str]) -> list[str]:
        return [self.text(self.ids([word]).tolist()) or word for word in words]

    def split(self, text: str, pool: str) -> list[str]:
        return [self.words[own] for own in self.encode([text], pool).tokens]

    def unknown_words(self, text: str, pool: str, count: int) -> list[str]:
        """Names them as they were typed, since the unknown piece has lost its letters."""
        words = text[: limits.TEXT_CHARACTERS].split()
        pieces = self.encode(words)
        owners = np.repeat(np.arange(len(words)), np.diff(pieces.offsets))[:count]
        return [words[own] for own in owners[pieces.tokens[:count] == self.unknown]]

    def encode(self, texts: Sequence[str], pool: str = "") -> TokenizedPool:
        """Returns the ids of texts of the `pool` "captions", "questions" or "answers"."""
        encodings = self.compiled.encode_batch([_tidy(text, pool) for text in texts], **_ALONE)
        ids = np.fromiter(itertools.chain.from_iterable(own.ids for own in encodings), np.int32)
        # Some vocabularies list their special tokens as pieces too, which text must not spell.
        special = [own for own, token in self.compiled.added_tokens.items() if token.special]
        offsets = np.cumsum([0, *map(len, encodings)])
        return TokenizedPool(np.where(np.isin(ids, special), self.unknown, 1 + ids), offsets)

    def encode_pool(self, dialogs: Any, name: str) -> TokenizedPool:
        return self.encode(used_texts(dialogs, name), name)


def used_texts(dialogs: Any, pool: str) -> list[str]:
    """Blanks the texts of a pool that no dialog uses, which preparing has left without words."""
    pairs = zip(dialogs.metadata[pool], np.diff(dialogs.pool(pool).offsets), strict=True)
    return [text if words else "" for text, words in pairs]


def _tidy(text: str, pool: str) -> str:
    """Keeps the letter case, which a cased model reads."""
    text = " ".join(text[: limits.TEXT_CHARACTERS].encode(errors="replace").decode().split())
    if pool == "questions":
        text = text.rstrip(_QUESTION_MARKS + " ") + "?"
    # RoBERTa has other pieces for a word that follows a blank, as each turn of a dialog does.
    return text and f" {text}"
