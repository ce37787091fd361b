"""Encoders in which the question attends over the history, and both over the image.

HCIAE does so with additive attention, and the Synergistic network's primary stage with MFB.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.data.batch import EncoderInputs
from hast_jax.models.encoders.base import Attention, DialogEncoder, Encoding
from hast_jax.models.encoders.history_rows import (
    ChangedRow,
    changed_rows,
    said_by,
    states_before_answers,
)
from hast_jax.models.layers.arithmetic import exact_matmul
from hast_jax.models.layers.attention import AdditiveAttention, Memory
from hast_jax.models.layers.mfb import Mfb, MfbAttention
from hast_jax.models.part import MfbPart
from hast_jax.models.text.base import ReaderState, States


class Cache(NamedTuple):
    images: Memory  # [B, R, ...]
    history: Memory  # [B, T, ...]
    questions: ReaderState  # [B, T, D]
    after_question: States  # [B, T - 1, D]
    embeddings: jax.Array


RolloutState = tuple[ChangedRow, jax.Array]  # with the row's key


class TwoHopEncoder(DialogEncoder):
    """No round depends on another's output, so all run at once. Subclasses choose the layers."""

    def attention(self, guidances: int) -> nn.Module:
        raise NotImplementedError

    def weights(self, layer: nn.Module, memory: Memory, *guidances: jax.Array) -> jax.Array:
        """Returns weights [B, J, I] over items [B, I, ...], for guidances [B, J, D]."""
        raise NotImplementedError

    def fuse(self, question: jax.Array, history: jax.Array, image: jax.Array) -> jax.Array:
        raise NotImplementedError

    def setup(self) -> None:
        super().setup()
        self.history_attention = self.attention(guidances=1)
        self.image_attention = self.attention(guidances=2)

    def __call__(self, inputs: EncoderInputs, train: bool = False) -> Encoding:
        cache = self._encode(inputs, train)
        rounds = jnp.arange(cache.history.mask.shape[1])
        context, history, attention = self._rounds(cache, rounds, train)
        images = cache.images
        return Encoding(context, history, cache.questions, images.values, images.mask, attention)

    # The three methods of `hast_jax.hast.rollouts.RolloutEncoder`.

    def cache(self, inputs: EncoderInputs) -> tuple[Cache, jax.Array]:
        cache = self._encode(inputs, train=False)
        return cache, self._rounds(cache, jnp.arange(cache.history.mask.shape[1]))[0]

    def state_after(self, cache: Cache, answers: jax.Array) -> RolloutState:
        row = changed_rows(self.history_reader, cache.after_question, answers, cache.embeddings)
        return row, self.history_attention.key(row.value)

    def step(
        self, cache: Cache, state: RolloutState, round_index: jax.Array
    ) -> tuple[jax.Array, RolloutState]:
        row, key = state
        cache = cache._replace(history=row.put_in(cache.history, key))
        return self._rounds(cache, round_index[None])[0][:, 0], state

    def _encode(self, inputs: EncoderInputs, train: bool) -> Cache:
        dialogs, embeddings = inputs
        regions = self.regions(dialogs)
        history_read = self.history_reader(dialogs.history, embeddings, train)
        rows = history_read.last()[-1].hidden
        questions_read = self.question_reader(dialogs.questions, embeddings, train)
        return Cache(
            images=Memory(regions.values, self.image_attention.key(regions.values), regions.mask),
            history=Memory(rows, self.history_attention.key(rows), jnp.asarray(dialogs.round_mask)),
            questions=questions_read.last()[-1],
            after_question=states_before_answers(history_read, dialogs),
            embeddings=embeddings,
        )

    def _rounds(
        self, cache: Cache, rounds: jax.Array, train: bool = False
    ) -> tuple[jax.Array, jax.Array, Attention]:
        """Returns the context, the attended history and the weights [B, len(rounds), ...]."""
        question = cache.questions.hidden[:, rounds]
        rows = cache.history._replace(mask=said_by(cache.history.mask[:, None], rounds[:, None]))
        over_rows = self.weights(self.history_attention, rows, question)
        history = exact_matmul(over_rows, rows.values)
        images = cache.images._replace(mask=cache.images.mask[:, None])
        over_regions = self.weights(self.image_attention, images, question, history)
        image = exact_matmul(over_regions, images.values)
        parts = (self.drop(part, deterministic=not train) for part in (question, history, image))
        return self.fuse(*parts), history, Attention(over_regions, over_rows)


class Hciae(TwoHopEncoder):
    """The History-Conditioned Image Attentive Encoder (Lu et al., 2017)."""

    def setup(self) -> None:
        super().setup()
        self.fusion = self.arithmetic.dense(self.hidden_size)

    @nn.nowrap
    def attention(self, guidances: int) -> nn.Module:
        return AdditiveAttention(self.arithmetic, self.hidden_size)

    def weights(self, layer: nn.Module, memory: Memory, *guidances: jax.Array) -> jax.Array:
        return layer.weights(
            Memory(memory.values[:, None], memory.keys[:, None], memory.mask), *guidances
        )

    def fuse(self, question: jax.Array, history: jax.Array, image: jax.Array) -> jax.Array:
        return jnp.tanh(self.fusion(jnp.concatenate([question, history, image], axis=-1)))


class MfbEncoder(TwoHopEncoder, MfbPart):
    """The Synergistic paper's Section 3.1."""

    @property
    def context_size(self) -> int:
        return self.mfb_size

    def setup(self) -> None:
        super().setup()
        self.fusion = self.mfb(Mfb, guidances=2)

    @nn.nowrap
    def attention(self, guidances: int) -> nn.Module:
        return self.mfb(MfbAttention, guidances)

    def weights(self, layer: nn.Module, memory: Memory, *guidances: jax.Array) -> jax.Array:
        return layer.weights(memory, *guidances)

    def fuse(self, question: jax.Array, history: jax.Array, image: jax.Array) -> jax.Array:
        return self.fusion(image, question, history)
