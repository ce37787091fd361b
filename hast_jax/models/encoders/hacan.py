"""The History-Aware Co-Attention Network, an encoder that HAST can roll out."""

from typing import Any, NamedTuple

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
from hast_jax.models.layers.arithmetic import Dense
from hast_jax.models.layers.attention import Memory
from hast_jax.models.layers.co_attention import CoAttentionBlock, HistoryGate, Triplet
from hast_jax.models.layers.recurrence import scan_turns, scan_turns_with_wide_gradient
from hast_jax.models.text.lstm.cell import States, take_rows
from hast_jax.models.text.lstm.reader import last_states
from hast_jax.step_shape import is_wide

Attended = tuple[Triplet[jax.Array], Triplet[jax.Array]]  # the last block's features and weights


class Awareness(NamedTuple):
    """What one round hands to the next: v_e and h_e of Eq. 8."""

    image: jax.Array
    history: jax.Array


class Encoded(NamedTuple):
    """All that no round changes. Memories come in one copy for each set of block weights."""

    images: list[Memory]  # [B, R, ...]
    histories: list[Memory]  # [B, T, ...]: the caption, then a row for each round but the last
    questions: list[Memory]  # [T, B, L, ...]
    question_summaries: jax.Array  # [T, B, D] q_s of Eq. 6


class Cache(NamedTuple):
    encoded: Encoded
    embeddings: jax.Array
    awareness: Awareness  # [B, T - 1, D] after each round
    after_question: States  # [B, T - 1, D] the history LSTM, ready for each round's answer


class RolloutState(NamedTuple):
    awareness: Awareness
    row: ChangedRow
    row_keys: list[jax.Array]


class Hacan(DialogEncoder):
    def setup(self) -> None:
        super().setup()
        settings, size = self.settings, self.settings.hidden_size
        copies = 1 if settings.share_blocks or not settings.co_attention else settings.blocks
        self.blocks = [CoAttentionBlock(size, settings.eca_heads) for _ in range(copies)]
        self.gate = HistoryGate(size)
        self.fusion = Dense(size)

    def __call__(self, inputs: EncoderInputs, train: bool = False) -> Encoding:
        encoded, question_states, _ = self._encode(inputs, train)
        (features, weights), images = self._all_rounds(encoded), encoded.images[0]
        question = last_states(question_states, inputs.dialogs.questions)[-1]
        parts = features.history, question, images.values, images.mask, Attention(*weights)
        return Encoding(self._fuse(features, train), *parts)

    # The three methods of `hast_jax.hast.rollouts.RolloutEncoder`.

    def cache(self, inputs: EncoderInputs) -> tuple[Cache, jax.Array]:
        encoded, _, history_states = self._encode(inputs, train=False)
        features, _ = self._all_rounds(encoded)
        awareness = Awareness(features.image[:, :-1], features.history[:, :-1])
        after_question = states_before_answers(history_states, inputs.dialogs)
        return Cache(encoded, inputs.embeddings, awareness, after_question), self._fuse(features)

    def state_after(self, cache: Cache, answers: jax.Array) -> RolloutState:
        row = changed_rows(self.history_lstm, cache.after_question, answers, cache.embeddings)
        awareness = Awareness(
            *(jnp.broadcast_to(part, row.value.shape) for part in cache.awareness)
        )
        return RolloutState(awareness, row, self._keys("history", row.value))

    def step(
        self, cache: Cache, state: RolloutState, round_index: jax.Array
    ) -> tuple[jax.Array, RolloutState]:
        encoded = cache.encoded
        histories = list(map(state.row.put_in, encoded.histories, state.row_keys, strict=True))
        questions, summary = jax.tree.map(
            lambda rounds: rounds[round_index], (encoded.questions, encoded.question_summaries)
        )
        memories = Triplet(encoded.images, histories, questions)
        features, _ = self._round(memories, summary, state.awareness, round_index, in_rollout=True)
        return self._fuse(features), state._replace(awareness=Awareness(*features[:2]))

    def _keys(self, modality: str, values: jax.Array) -> list[jax.Array]:
        return [block.fca[modality].key(values) for block in self.blocks]

    def _encode(self, inputs: EncoderInputs, train: bool) -> tuple[Encoded, States, States]:
        """With all states of the question LSTM and of the history LSTM."""
        dialogs, embeddings = inputs
        regions = self.regions(dialogs)
        values = regions.values
        images = [Memory(values, keys, regions.mask) for keys in self._keys("image", values)]

        history_states = self.history_lstm(dialogs.history, embeddings, train)
        rows = last_states(history_states, dialogs.history)[-1].hidden
        row_mask = jnp.asarray(dialogs.round_mask)
        histories = [Memory(rows, keys, row_mask) for keys in self._keys("history", rows)]

        question_states = self.question_lstm(dialogs.questions, embeddings, train)
        words = question_states[-1].hidden
        paths = jnp.swapaxes(dialogs.questions.paths, 0, 1)
        word_mask = jnp.swapaxes(dialogs.questions.mask, 0, 1)
        questions = [
            Memory(take_rows(words, paths), take_rows(keys, paths), word_mask)
            for keys in self._keys("question", words)
        ]
        summaries = self.blocks[0].fca["question"](questions[0])
        return Encoded(images, histories, questions, summaries), question_states, history_states

    def _all_rounds(self, encoded: Encoded) -> Attended:
        """Each round's [B, T, ...] under the true history."""
        summaries = encoded.question_summaries
        start = Awareness(*jnp.zeros((2, *summaries.shape[1:]), summaries.dtype))
        asked = encoded.questions, summaries, jnp.arange(len(summaries))
        shared = encoded.images, encoded.histories
        if self.is_initializing():  # This makes the weights, which the scan only reads.
            self._true_round(shared, start, jax.tree.map(lambda rounds: rounds[0], asked))
        unbound = self.copy(parent=None)

        def turn(shared: Any, awareness: Awareness, asked: Any) -> Any:
            return unbound.apply(shared[0], shared[1], awareness, asked, method="_true_round")

        scan = scan_turns_with_wide_gradient if is_wide() else scan_turns
        by_round = scan(turn, (self.variables, shared), start, asked)
        return jax.tree.map(lambda part: part.swapaxes(0, 1), by_round)

    def _true_round(
        self,
        images_and_histories: tuple[list[Memory], list[Memory]],
        awareness: Awareness,
        asked: tuple[list[Memory], jax.Array, jax.Array],
    ) -> tuple[Awareness, Attended]:
        questions, summary, round_index = asked
        memories = Triplet(*images_and_histories, questions)
        features, weights = self._round(memories, summary, awareness, round_index)
        return Awareness(*features[:2]), (features, weights)

    def _round(
        self,
        memories: Triplet[list[Memory]],
        summary: jax.Array,
        awareness: Awareness,
        round_index: jax.Array,
        in_rollout: bool = False,
    ) -> Attended:
        histories = [row._replace(mask=said_by(row.mask, round_index)) for row in memories.history]
        by_copy = list(map(Triplet, memories.image, histories, memories.question, strict=True))
        if not self.settings.co_attention:
            attend, plain = self.blocks[0].fca, by_copy[0]
            weights = Triplet(
                attend["image"].weights(plain.image, summary),
                attend["history"].weights(plain.history),
                attend["question"].weights(plain.question),
            )
            return Triplet._make(map(Memory.pooled, plain, weights, strict=True)), weights

        gate = self.gate(summary, awareness.history) if self.settings.history_gate else 0.0
        features = jnp.stack([gate * awareness.image, gate * awareness.history, summary], axis=1)
        for depth in range(self.settings.blocks):
            copy = depth % len(self.blocks)
            features, weights = self.blocks[copy](by_copy[copy], features, depth > 0, in_rollout)
        return Triplet._make(jnp.unstack(features, axis=1)), weights

    def _fuse(self, features: Triplet[jax.Array], train: bool = False) -> jax.Array:
        """Eq. 9."""
        joined = self.drop(jnp.concatenate(features, axis=-1), deterministic=not train)
        return jnp.tanh(self.fusion(joined))
