"""The tokenizer of a run that fine-tunes a published chat model."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from hast_jax.pretrained.chat_format import ChatFormat, as_sentence
from hast_jax.pretrained.chat_model import ChatModel
from hast_jax.pretrained.pieces import used_texts
from hast_jax.text.tokenizer import Tokenizer
from hast_jax.text.words import TokenizedPool


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChatTokenizer(Tokenizer):
    """The model reads whole dialogs through `format`.

    A split's tables of ids only tell how long its texts are, and which of them are alike.
    """

    format: ChatFormat = dataclasses.field(repr=False, compare=False)
    published: ChatModel

    @classmethod
    def of(cls, published: ChatModel) -> ChatTokenizer:
        chat_format = ChatFormat(published)
        return cls(("", "", *chat_format.pieces), format=chat_format, published=published)

    def encode_pool(self, dialogs: Any, name: str) -> TokenizedPool:
        encodings = self.format.encode_all(list(map(as_sentence, used_texts(dialogs, name))))
        ids = np.fromiter(itertools.chain.from_iterable(encodings), np.int32)
        return TokenizedPool(ids + self.unknown + 1, np.cumsum([0, *map(len, encodings)]))

    def unknown_share(self, dialogs: Any, chosen: np.ndarray) -> float:
        """A chat model can spell any word, so the texts need not be encoded again to tell."""
        return 0.0
