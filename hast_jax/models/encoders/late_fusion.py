"""The late-fusion encoder of the VisDial challenge's starter."""

from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.data.batch import EncoderInputs
from hast_jax.models.encoders.base import Attention, DialogEncoder, Encoding
from hast_jax.models.layers.arithmetic import Dense
from hast_jax.models.layers.attention import masked_softmax
from hast_jax.models.text.lstm.cell import States
from hast_jax.models.text.lstm.reader import last_states, states_after
from hast_jax.text.tokenizer import marked


class Cache(NamedTuple):
    without_history: jax.Array  # [B, T, D] the image's and the question's part of the fusion
    after_question: States  # [B, T - 1, D]
    pairs: jax.Array  # [B, T - 1, L] the words that each round adds to the transcript
    embeddings: jax.Array


class LateFusion(DialogEncoder):
    """An LSTM reads the whole history as one text, so a rollout's state is that LSTM's."""

    reads_transcript: ClassVar[bool] = True

    def setup(self) -> None:
        super().setup()
        size = self.settings.hidden_size
        self.score = self.param("score", nn.initializers.normal(size**-0.5), (size,))
        # One linear layer, in two parts, since rollouts change only the history.
        self.fusion = Dense(size)
        self.history_fusion = Dense(size, use_bias=False)

    def __call__(self, inputs: EncoderInputs, train: bool = False) -> Encoding:
        return self._encode(inputs, train)[0]

    # The three methods of `hast_jax.hast.rollouts.RolloutEncoder`.

    def cache(self, inputs: EncoderInputs) -> tuple[Cache, jax.Array]:
        encoding, without_history, states = self._encode(inputs, train=False)
        dialogs = inputs.dialogs
        assert dialogs.transcript is not None
        words = (dialogs.transcript.lengths + dialogs.questions.lengths)[:, :-1]
        after_question = states_after(states, dialogs.transcript.paths[:, 1:], words)
        pairs = marked(dialogs.history.tokens()[:, 1:], start=False)
        return Cache(without_history, after_question, pairs, inputs.embeddings), encoding.context

    def state_after(self, cache: Cache, answers: jax.Array) -> States:
        words = marked(answers, start=False)
        return self.history_lstm.extend(cache.after_question, words, cache.embeddings)

    def step(self, cache: Cache, state: States, round_index: jax.Array) -> tuple[jax.Array, States]:
        context = self._fuse(cache.without_history[:, round_index], state[-1].hidden)
        said = cache.pairs.at[:, round_index].get(mode="fill", fill_value=0)
        return context, self.history_lstm.extend(state, said, cache.embeddings)

    def _encode(self, inputs: EncoderInputs, train: bool) -> tuple[Encoding, jax.Array, States]:
        dialogs, embeddings = inputs
        assert dialogs.transcript is not None
        regions = self.regions(dialogs)
        question_states = self.question_lstm(dialogs.questions, embeddings, train)
        question = last_states(question_states, dialogs.questions)[-1]
        history_states = self.history_lstm(dialogs.transcript, embeddings, train)
        history = last_states(history_states, dialogs.transcript)[-1].hidden

        guide = self.drop(question.hidden * self.score, deterministic=not train)
        logits = jnp.einsum("btd,brd->btr", guide, regions.projected)
        weights = masked_softmax(logits, regions.mask[:, None])
        joined = jnp.concatenate([weights @ regions.features, question.hidden], axis=-1)
        without_history = self.fusion(self.drop(joined, deterministic=not train))
        context = self._fuse(without_history, self.drop(history, deterministic=not train))
        encoding = Encoding(
            context, history, question, regions.values, regions.mask, Attention(weights)
        )
        return encoding, without_history, history_states

    def _fuse(self, without_history: jax.Array, history: jax.Array) -> jax.Array:
        return jnp.tanh(without_history + self.history_fusion(history))
