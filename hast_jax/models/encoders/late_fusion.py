"""The late-fusion encoder of the VisDial challenge's starter."""

from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.data.batch import EncoderInputs
from hast_jax.models.encoders.base import Attention, DialogEncoder, Encoding
from hast_jax.models.layers.arithmetic import exact_einsum, exact_matmul
from hast_jax.models.layers.attention import masked_softmax
from hast_jax.models.text.base import Reading, States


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
        size = self.hidden_size
        self.score = self.param("score", nn.initializers.normal(size**-0.5), (size,))
        # One linear layer, in two parts, since rollouts change only the history.
        self.fusion = self.arithmetic.dense(size)
        self.history_fusion = self.arithmetic.dense(size, use_bias=False)

    def __call__(self, inputs: EncoderInputs, train: bool = False) -> Encoding:
        return self._encode(inputs, train)[0]

    # The three methods of `hast_jax.hast.rollouts.RolloutEncoder`.

    def cache(self, inputs: EncoderInputs) -> tuple[Cache, jax.Array]:
        encoding, without_history, history_read = self._encode(inputs, train=False)
        dialogs = inputs.dialogs
        assert dialogs.transcript is not None
        # The next round's transcript has this round's question after the words of this one's.
        words = jnp.roll(dialogs.transcript.lengths + dialogs.questions.lengths, 1, axis=1)
        after_question = jax.tree.map(lambda rows: rows[:, 1:], history_read.after(words))
        pairs = self.text.tokenizer.add_start_end(dialogs.history.tokens()[:, 1:], start=False)
        return Cache(without_history, after_question, pairs, inputs.embeddings), encoding.context

    def state_after(self, cache: Cache, answers: jax.Array) -> States:
        words = self.text.tokenizer.add_start_end(answers, start=False)
        return self.history_reader.extend(cache.after_question, words, cache.embeddings)

    def step(self, cache: Cache, state: States, round_index: jax.Array) -> tuple[jax.Array, States]:
        context = self._fuse(cache.without_history[:, round_index], state[-1].hidden)
        said = cache.pairs.at[:, round_index].get(mode="fill", fill_value=0)
        return context, self.history_reader.extend(state, said, cache.embeddings)

    def _encode(self, inputs: EncoderInputs, train: bool) -> tuple[Encoding, jax.Array, Reading]:
        dialogs, embeddings = inputs
        assert dialogs.transcript is not None
        regions = self.regions(dialogs)
        questions_read = self.question_reader(dialogs.questions, embeddings, train)
        question = questions_read.last()[-1]
        history_read = self.history_reader(dialogs.transcript, embeddings, train)
        history = history_read.last()[-1].hidden

        guide = self.drop(question.hidden * self.score, deterministic=not train)
        logits = exact_einsum("btd,brd->btr", guide, regions.projected)
        weights = masked_softmax(logits, regions.mask[:, None])
        joined = jnp.concatenate(
            [exact_matmul(weights, regions.features), question.hidden], axis=-1
        )
        without_history = self.fusion(self.drop(joined, deterministic=not train))
        context = self._fuse(without_history, self.drop(history, deterministic=not train))
        encoding = Encoding(
            context, history, question, regions.values, regions.mask, Attention(weights)
        )
        return encoding, without_history, history_read

    def _fuse(self, without_history: jax.Array, history: jax.Array) -> jax.Array:
        return jnp.tanh(without_history + self.history_fusion(history))
