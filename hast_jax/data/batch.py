"""What one device gets for one step. Sizes that vary from batch to batch can be padded."""

import dataclasses
from typing import Any, NamedTuple, Self

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from hast_jax.core.padding import PAD, Array
from hast_jax.data.trunk import Trunk, TrunkShape
from hast_jax.pretrained.chat_format import ChatFormat
from hast_jax.text.tokenizer import Tokenizer


class Sentences(flax.struct.PyTreeNode):
    """Sentences [..., L], packed on the host in whatever way suits their text encoder."""

    def tokens(self) -> jax.Array:
        """Returns the word ids [..., L], which end in PAD."""
        raise NotImplementedError

    @property
    def mask(self) -> Array:
        return self.tokens() != PAD

    @property
    def lengths(self) -> jax.Array:
        return jnp.sum(self.mask, axis=-1)

    def sizes(self) -> Any:
        """Returns the sizes that vary from batch to batch, as a pytree of ints."""
        return ()

    def padded(self, sizes: Any) -> Self:
        return self


@dataclasses.dataclass(frozen=True, kw_only=True)
class Packer:
    """The side of a text encoder that runs on the host. Each method takes NumPy word ids."""

    tokenizer: Tokenizer

    def pack(self, words: np.ndarray) -> Sentences:
        """Packs a sentence [B, T, L] for each round."""
        raise NotImplementedError

    def pack_growing(self, rows: np.ndarray) -> Sentences:
        """Packs a text for each round t, which joins `rows` [B, T, L] 0 to t and no later one."""
        raise NotImplementedError

    def expect_answers(self, words: np.ndarray) -> None:
        """Hears of a pool [S, L] before `pack_answers` gets parts of it, perhaps in a worker."""

    def pack_answers(self, words: np.ndarray, most: int) -> Sentences:
        """Packs distinct answers [S, L], of which no batch has more than `most`."""
        raise NotImplementedError

    def pack_replies(self, words: np.ndarray) -> Sentences:
        """Packs replies [B, T, N, L], which continue from the state of their round."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, kw_only=True)
class BatchLayout:
    """Which optional parts of a batch a model needs. The flags are named after those parts."""

    packer: Packer
    transcript: bool = False
    hears_answers: bool = True  # Otherwise the history has only the caption and the questions.
    marks_own_answers: bool = False
    trunk: TrunkShape | None = None
    chat_format: ChatFormat | None = None  # Then the transcript is all the text of the batch.
    option_words: bool = False
    answers: bool = False
    answer_markers: bool = False  # The start and end ids go around each of `answers`.
    true_replies: bool = False
    replies: bool = False
    relevances: bool = False  # Then only annotated rounds have options and targets.
    withhold: str = ""  # It is "image", "class_names", "history" or "answers"; see `make_batch`.


class Regions(NamedTuple):
    features: Array  # [B, R, F]
    mask: Array  # [B, R]
    # Only a batch with a trunk has these two.
    boxes: Array | None = None  # [B, R, 4] corners from 0 to 1, or zeros where there are none
    class_words: Array | None = None  # [B, L] the classes as text, or blank


class Dialogs(NamedTuple):
    """What an encoder may read. It must not show round t any history row past row t.

    In a game, a round's question ends in its answer, and the transcript has that round too.
    """

    regions: Regions | None
    questions: Sentences  # [B, T, L]
    history: Sentences  # [B, T, L]: the caption, then each earlier question with its answer
    round_mask: Array  # [B, T]
    # [B, T, L]: rows 0 to t as one text, with an end id after each pair
    transcript: Sentences | None = None
    trunk: Trunk | None = None


class EncoderInputs(NamedTuple):
    dialogs: Dialogs
    embeddings: Any  # [V, E], or whatever other weights the text encoder shares among the parts


class Batch(NamedTuple):
    """Replies are answers between the start and end ids. A game has one round of options."""

    dialogs: Dialogs
    ids: Array  # [B] places in the split
    options: Array  # [B, T, N] each candidate's place among the answers, or NONE
    targets: Array  # [B, T] the true answer's place among the options, or NONE
    option_words: Array | None = None  # [B, T, N, L]
    answers: Sentences | None = None  # [S, L]; evaluation encodes the split's answers once instead
    true_replies: Sentences | None = None  # [B, T, 1, L]
    replies: Sentences | None = None  # [B, T, N, L]
    relevances: Array | None = None  # [B, T, N]
    extras: Any = None  # what only one task has, such as a game's objects

    def sizes(self) -> list[Any]:
        return sizes_of(self)

    def padded(self, sizes: list[Any]) -> Batch:
        return padded_to(self, sizes)


def sizes_of(parts: Any) -> list[Any]:
    """Returns the sizes of all `Sentences` in a pytree."""
    return [part.sizes() for part in jax.tree.leaves(parts, _is_packed) if _is_packed(part)]


def padded_to(parts: Any, sizes: list[Any]) -> Any:
    remaining = iter(sizes)

    def pad(part: Any) -> Any:
        return part.padded(next(remaining)) if _is_packed(part) else part

    return jax.tree.map(pad, parts, is_leaf=_is_packed)


def _is_packed(part: object) -> bool:
    return isinstance(part, Sentences)
