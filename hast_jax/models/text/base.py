"""What the other parts of a model may ask of a text encoder."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.core.keys import at_least
from hast_jax.data.batch import Packer, Sentences
from hast_jax.models.layers.arithmetic import Arithmetic


class ReaderState(NamedTuple):
    hidden: jax.Array  # [..., D] the output
    memory: jax.Array  # [..., D] what else the reader needs to go on


States = tuple[ReaderState, ...]  # There is one for each layer.


class Reading:
    """What a reader has made of some sentences [..., L]."""

    sentences: Sentences

    def after(self, words: jax.Array) -> States:
        """Returns the states [..., D] of each sentence after its first `words` [...] words."""
        raise NotImplementedError

    def last(self) -> States:
        return self.after(self.sentences.lengths)

    def each_word(
        self, function: Callable[[jax.Array], jax.Array] = jnp.asarray, rounds_first: bool = False
    ) -> jax.Array:
        """Returns `function` of the top layer's output at each word, as [..., L, width].

        `rounds_first` gives [T, B, L, width], and spares the copy that swapping those would take.
        """
        raise NotImplementedError

    def pooled(self, logit: Callable[[jax.Array], jax.Array]) -> jax.Array:
        """Returns each answer's outputs, averaged by the softmax of their `logit`."""
        raise NotImplementedError

    def log_likelihoods(
        self, predict: Callable[..., Any], log_probability: Callable[..., jax.Array], train: bool
    ) -> jax.Array:
        """Returns the sum [B, T, N] of the log-probabilities of each reply's words but the first.

        Args:
            predict: from outputs [rows, D] and their rounds among B * T to a pytree of rows.
            log_probability: from such rows and the ids of the next words to a number for each.
            train: whether a gradient is wanted, which may change the fastest way to compute.
        """
        raise NotImplementedError


class Reader(nn.Module):
    """Called with `(sentences, embeddings, train)`, it returns a `Reading`."""

    def extend(self, states: States, tokens: jax.Array, embeddings: jax.Array) -> States:
        """Returns `states` after reading `tokens` [..., L] too, which the device has chosen.

        PAD may stand only at a sentence's end. The states broadcast over the sentences.
        """
        raise NotImplementedError

    def over_vectors(self, vectors: jax.Array, train: bool = False) -> States:
        """Reads `vectors` [B, T, E] as the words of B sentences, and returns all states."""
        raise NotImplementedError

    def stepper(self) -> Callable[[States, jax.Array], States]:
        """Returns a pure function from states [..., D] and a vector [..., E] to new states."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextEncoder(Packer):
    """Owns a model's word ids and embeddings, packs its sentences, and makes their readers."""

    weights_name: ClassVar[str] = "embeddings"  # Checkpoints keep its shared weights under this.
    needs_pretrained: ClassVar[bool] = False
    needs_chat_model: ClassVar[bool] = False
    arithmetic: Arithmetic
    embedding_size: int = at_least(1, default=300)

    def initial_embeddings(self, key: jax.Array) -> Any:
        return nn.initializers.normal(0.3)(key, (len(self.tokenizer), self.embedding_size))

    def reader(self, size: int, layers: int, dropout: float = 0, name: str | None = None) -> Reader:
        """Returns a module with weights of its own, whose outputs are `size` wide."""
        raise NotImplementedError

    def for_one_dialog(self) -> Packer:
        """Returns the packer that suits a conversation."""
        return self
