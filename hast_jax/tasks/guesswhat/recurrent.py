"""The LSTM and HRED guessers' encoders (de Vries et al., 2017), with or without an image vector.

In a rollout, round t is the guess after t pairs.
"""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from hast_jax.data.batch import EncoderInputs
from hast_jax.models.encoders.base import DialogEncoder, Encoding
from hast_jax.models.text.base import States


class Cache(NamedTuple):
    image: jax.Array | None  # [B, D]
    embeddings: jax.Array
    after_pair: States  # [B, T, D] the LSTM that reads the whole dialog
    before_answer: States  # [B, T, D] the LSTM that reads words
    pairs: jax.Array  # [B, T, ...] what each pair gives the first of those to read


class RecurrentGuesser(DialogEncoder):
    """A rollout's state is that of the LSTM that reads the whole dialog."""

    def setup(self) -> None:
        super().setup()
        self.fusion = self.arithmetic.dense(self.hidden_size)

    def __call__(self, inputs: EncoderInputs, train: bool = False) -> Encoding:
        return Encoding.of(self.cache(inputs, train)[1])

    def cache(self, inputs: EncoderInputs, train: bool = False) -> tuple[Cache, jax.Array]:
        image = None
        if inputs.dialogs.regions is not None:
            _, projected, mask = self.regions(inputs.dialogs)
            total = jnp.sum(projected, axis=1, where=mask[..., None])
            image = jnp.tanh(total / jnp.maximum(mask.sum(axis=1, keepdims=True), 1))
        cache = Cache(image, inputs.embeddings, *self._read(inputs, train))
        each_round = None if image is None else image[:, None]
        return cache, self._output(cache.after_pair, each_round, train)

    def step(self, cache: Cache, state: States, round_index: jax.Array) -> tuple[jax.Array, States]:
        pair = cache.pairs.at[:, round_index].get(mode="fill", fill_value=0)
        return self._output(state, cache.image), self._hear(cache, state, pair)

    def _output(self, state: States, image: jax.Array | None, train: bool = False) -> jax.Array:
        dialog = state[-1].hidden
        if image is None:
            return dialog
        joined = jnp.concatenate([dialog, jnp.broadcast_to(image, dialog.shape)], axis=-1)
        return jnp.tanh(self.fusion(self.drop(joined, deterministic=not train)))

    def _read(self, inputs: EncoderInputs, train: bool) -> tuple[States, States, jax.Array]:
        """Returns the last three parts of the cache."""
        raise NotImplementedError

    def _hear(self, cache: Cache, state: States, pair: jax.Array) -> States:
        raise NotImplementedError


class LstmGuesser(RecurrentGuesser):
    """One LSTM reads the dialog as one text."""

    reads_transcript: ClassVar[bool] = True

    def state_after(self, cache: Cache, answers: jax.Array) -> States:
        return self._hear(cache, cache.before_answer, answers)

    def _read(self, inputs: EncoderInputs, train: bool) -> tuple[States, States, jax.Array]:
        text = inputs.dialogs.transcript
        assert text is not None
        read = self.history_reader(text, inputs.embeddings, train)
        return read.last(), read.after(text.lengths - 1), inputs.dialogs.questions.tokens()

    def _hear(self, cache: Cache, state: States, pair: jax.Array) -> States:
        return self.history_reader.extend(state, pair, cache.embeddings)


class HredGuesser(RecurrentGuesser):
    """One LSTM reads each pair, and a second reads the pairs' vectors."""

    def state_after(self, cache: Cache, answers: jax.Array) -> States:
        pairs = self.question_reader.extend(cache.before_answer, answers, cache.embeddings)
        before = jax.tree.map(
            lambda part: jnp.pad(part[:, :-1], [(0, 0), (1, 0), (0, 0)]), cache.after_pair
        )
        return self._hear(cache, before, pairs[-1].hidden)

    def _read(self, inputs: EncoderInputs, train: bool) -> tuple[States, States, jax.Array]:
        text = inputs.dialogs.questions
        read = self.question_reader(text, inputs.embeddings, train)
        pairs = read.last()[-1].hidden
        return self.history_reader.over_vectors(pairs, train), read.after(text.lengths - 1), pairs

    def _hear(self, cache: Cache, state: States, pair: jax.Array) -> States:
        return self.history_reader.stepper()(state, pair)
