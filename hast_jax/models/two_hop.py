"""Encoders in which the question attends over the history, and both over the image.

HCIAE does so with additive attention, and the Synergistic network's primary stage with MFB.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.data.batch import EncoderInputs
from hast_jax.models.attention import AdditiveAttention, Memory
from hast_jax.models.encoding import Encoding
from hast_jax.models.history_rows import ChangedRow, changed_rows, said_by, states_before_answers
from hast_jax.models.lstm import LstmState
from hast_jax.models.mfb import Mfb, MfbAttention
from hast_jax.models.regions import RegionEncoder
from hast_jax.models.sentences import SentenceEncoder, States, last_states
from hast_jax.settings import ModelSettings


class Cache(NamedTuple):
    images: Memory  # [B, R, ...]
    history: Memory  # [B, T, ...]
    questions: LstmState  # [B, T, D]
    after_question: States  # [B, T - 1, D]
    embeddings: jax.Array


RolloutState = tuple[ChangedRow, jax.Array]  # with the row's key


class TwoHopEncoder(nn.Module):
    """No round depends on another's output, so all run at once. Subclasses choose the layers."""

    settings: ModelSettings

    def attention(self, guidances: int) -> nn.Module:
        raise NotImplementedError

    def attend(self, layer: nn.Module, memory: Memory, *guidances: jax.Array) -> jax.Array:
        """[B, J, D], from items [B, I, ...] with a mask [B, J or 1, I] and guidances [B, J, D]."""
        raise NotImplementedError

    def fuse(self, question: jax.Array, history: jax.Array, image: jax.Array) -> jax.Array:
        raise NotImplementedError

    def setup(self) -> None:
        settings, size = self.settings, self.settings.hidden_size
        self.regions = RegionEncoder(size)
        self.question_lstm = SentenceEncoder(size, settings.lstm_layers, settings.dropout)
        self.history_lstm = SentenceEncoder(size, settings.lstm_layers, settings.dropout)
        self.history_attention = self.attention(guidances=1)
        self.image_attention = self.attention(guidances=2)
        self.drop = nn.Dropout(settings.dropout)

    def __call__(self, inputs: EncoderInputs, train: bool = False) -> Encoding:
        cache = self._encode(inputs, train)
        context, history = self._rounds(cache, jnp.arange(cache.history.mask.shape[1]), train)
        return Encoding(context, history, cache.questions, cache.images.values, cache.images.mask)

    # The three methods of `hast_jax.hast.rollouts.RolloutEncoder`.

    def cache(self, inputs: EncoderInputs) -> tuple[Cache, jax.Array]:
        cache = self._encode(inputs, train=False)
        return cache, self._rounds(cache, jnp.arange(cache.history.mask.shape[1]))[0]

    def state_after(self, cache: Cache, answers: jax.Array) -> RolloutState:
        row = changed_rows(self.history_lstm, cache.after_question, answers, cache.embeddings)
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
        history_states = self.history_lstm(dialogs.history, embeddings, train)
        rows = last_states(history_states, dialogs.history)[-1].hidden
        question_states = self.question_lstm(dialogs.questions, embeddings, train)
        return Cache(
            images=Memory(regions.values, self.image_attention.key(regions.values), regions.mask),
            history=Memory(rows, self.history_attention.key(rows), jnp.asarray(dialogs.round_mask)),
            questions=last_states(question_states, dialogs.questions)[-1],
            after_question=states_before_answers(history_states, dialogs),
            embeddings=embeddings,
        )

    def _rounds(
        self, cache: Cache, rounds: jax.Array, train: bool = False
    ) -> tuple[jax.Array, jax.Array]:
        """The context and the attended history [B, len(rounds), ...]."""
        question = cache.questions.hidden[:, rounds]
        rows = cache.history._replace(mask=said_by(cache.history.mask[:, None], rounds[:, None]))
        history = self.attend(self.history_attention, rows, question)
        images = cache.images._replace(mask=cache.images.mask[:, None])
        image = self.attend(self.image_attention, images, question, history)
        parts = (self.drop(part, deterministic=not train) for part in (question, history, image))
        return self.fuse(*parts), history


class Hciae(TwoHopEncoder):
    """The History-Conditioned Image Attentive Encoder (Lu et al., 2017)."""

    def setup(self) -> None:
        super().setup()
        self.fusion = nn.Dense(self.settings.hidden_size)

    @nn.nowrap
    def attention(self, guidances: int) -> nn.Module:
        return AdditiveAttention(self.settings.hidden_size)

    def attend(self, layer: nn.Module, memory: Memory, *guidances: jax.Array) -> jax.Array:
        return layer(Memory(memory.values[:, None], memory.keys[:, None], memory.mask), *guidances)

    def fuse(self, question: jax.Array, history: jax.Array, image: jax.Array) -> jax.Array:
        return jnp.tanh(self.fusion(jnp.concatenate([question, history, image], axis=-1)))


class MfbEncoder(TwoHopEncoder):
    """The Synergistic paper's Section 3.1."""

    def setup(self) -> None:
        super().setup()
        self.fusion = Mfb(self.settings.mfb_size, self.settings.mfb_factors, guidances=2)

    @nn.nowrap
    def attention(self, guidances: int) -> nn.Module:
        return MfbAttention(self.settings.mfb_size, self.settings.mfb_factors, guidances)

    def attend(self, layer: nn.Module, memory: Memory, *guidances: jax.Array) -> jax.Array:
        return layer(memory, *guidances)

    def fuse(self, question: jax.Array, history: jax.Array, image: jax.Array) -> jax.Array:
        return self.fusion(image, question, history)
