"""HACAN for games, where a round's question ends in its answer.

For HAST a game of T pairs has T + 1 rounds: round t is the guess after t pairs.
"""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from hast_jax.data.batch import EncoderInputs
from hast_jax.models.encoders.hacan import Awareness, Encoded, Hacan
from hast_jax.models.encoders.history_rows import ChangedRow, changed_rows
from hast_jax.models.layers.co_attention import Triplet
from hast_jax.models.text.base import States


class Cache(NamedTuple):
    encoded: Encoded
    embeddings: jax.Array
    awareness: Awareness  # [B, T, D] before each pair
    answer_places: jax.Array  # [B, T] among the words of the pair
    question_before_answer: States  # [B, T, D]
    history_before_answer: States


class RolloutState(NamedTuple):
    """A changed answer is a word of its own round's question, and a row of the later history."""

    awareness: Awareness  # before the newest pair, which the next step reads
    row: ChangedRow
    row_keys: list[jax.Array]
    word: ChangedRow
    word_keys: list[jax.Array]


class HacanGuesser(Hacan):
    attends_over_objects: ClassVar[bool] = True

    def cache(self, inputs: EncoderInputs) -> tuple[Cache, jax.Array]:  # type: ignore[override]
        encoded, questions_read, history_read = self._encode(inputs, train=False)
        features, _ = self._all_rounds(encoded)
        before = (jnp.pad(part[:, :-1], [(0, 0), (1, 0), (0, 0)]) for part in features[:2])
        places = inputs.dialogs.questions.lengths - 1
        # Row t + 1 holds pair t. No round reads the last pair's row, so the first stands in.
        rows = history_read.after(jnp.roll(places, 1, axis=1))
        cache = Cache(
            encoded=encoded,
            embeddings=inputs.embeddings,
            awareness=Awareness(*before),
            answer_places=places,
            question_before_answer=questions_read.after(places),
            history_before_answer=jax.tree.map(lambda part: jnp.roll(part, -1, axis=1), rows),
        )
        return cache, self._fuse(features)

    def state_after(self, cache: Cache, answers: jax.Array) -> RolloutState:  # type: ignore[override]
        row = changed_rows(
            self.history_reader, cache.history_before_answer, answers, cache.embeddings
        )
        read = self.question_reader.extend(cache.question_before_answer, answers, cache.embeddings)
        word = ChangedRow(jnp.broadcast_to(cache.answer_places, row.place.shape), read[-1].hidden)
        awareness = Awareness(
            *(jnp.broadcast_to(part, row.value.shape) for part in cache.awareness)
        )
        keys = self._keys("history", row.value), self._keys("question", word.value)
        return RolloutState(awareness, row, keys[0], word, keys[1])

    def step(  # type: ignore[override]
        self, cache: Cache, state: RolloutState, round_index: jax.Array
    ) -> tuple[jax.Array, RolloutState]:
        encoded, pair = cache.encoded, round_index - 1
        tampered = state.row.place == round_index
        word = state.word._replace(place=jnp.where(tampered, state.word.place, -1))
        questions = jax.tree.map(lambda rounds: rounds[pair], encoded.questions)
        questions = list(map(word.put_in, questions, state.word_keys, strict=True))
        histories = list(map(state.row.put_in, encoded.histories, state.row_keys, strict=True))
        summary = self.copies[0].fca["question"](questions[0])
        memories = Triplet(encoded.images, histories, questions)
        features, _ = self._round(memories, summary, state.awareness, pair, in_rollout=True)
        return self._fuse(features), state._replace(awareness=Awareness(*features[:2]))
