"""The History-Aware Co-Attention Network, an encoder that HAST can roll out."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from hast_jax.core.keys import at_least
from hast_jax.data.batch import EncoderInputs
from hast_jax.models.encoders.base import Attention, DialogEncoder, Encoding
from hast_jax.models.encoders.history_rows import (
    ChangedRow,
    changed_rows,
    said_by,
    states_before_answers,
)
from hast_jax.models.layers.attention import Memory
from hast_jax.models.layers.co_attention import CoAttentionBlock, HistoryGate, Triplet
from hast_jax.models.layers.recurrence import Turn, scan_turns, unless_padding
from hast_jax.models.text.base import Reading, States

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
    co_attention: bool = True
    fuse_history: bool = True
    history_gate: bool = True
    eca_heads: int = at_least(0, default=16)
    blocks: int = at_least(1, default=3)
    share_blocks: bool = True

    def setup(self) -> None:
        super().setup()
        size, copies = (
            self.hidden_size,
            1 if self.share_blocks or not self.co_attention else self.blocks,
        )
        self.copies = [
            CoAttentionBlock(self.arithmetic, size, self.eca_heads, name=f"blocks_{copy}")
            for copy in range(copies)
        ]
        self.gate = HistoryGate(self.arithmetic, size)
        self.fusion = self.arithmetic.dense(size)

    def __call__(self, inputs: EncoderInputs, train: bool = False) -> Encoding:
        encoded, questions_read, _ = self._encode(inputs, train)
        # A conversation is padded to many rounds. Skipping them would slow a gradient.
        skips = not (train or self.arithmetic.wide)
        (features, weights), images = self._all_rounds(encoded, skips), encoded.images[0]
        question = questions_read.last()[-1]
        parts = features.history, question, images.values, images.mask, Attention(*weights)
        return Encoding(self._fuse(features, train), *parts)

    # The three methods of `hast_jax.hast.rollouts.RolloutEncoder`.

    def cache(self, inputs: EncoderInputs) -> tuple[Cache, jax.Array]:
        encoded, _, history_read = self._encode(inputs, train=False)
        features, _ = self._all_rounds(encoded)
        awareness = Awareness(features.image[:, :-1], features.history[:, :-1])
        after_question = states_before_answers(history_read, inputs.dialogs)
        return Cache(encoded, inputs.embeddings, awareness, after_question), self._fuse(features)

    def state_after(self, cache: Cache, answers: jax.Array) -> RolloutState:
        row = changed_rows(self.history_reader, cache.after_question, answers, cache.embeddings)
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
        return [block.fca[modality].key(values) for block in self.copies]

    def _encode(self, inputs: EncoderInputs, train: bool) -> tuple[Encoded, Reading, Reading]:
        """Also returns the readings of the questions and of the history."""
        dialogs, embeddings = inputs
        regions = self.regions(dialogs)
        values = regions.values
        images = [Memory(values, keys, regions.mask) for keys in self._keys("image", values)]

        history_read = self.history_reader(dialogs.history, embeddings, train)
        rows = history_read.last()[-1].hidden
        row_mask = jnp.asarray(dialogs.round_mask)
        histories = [Memory(rows, keys, row_mask) for keys in self._keys("history", rows)]

        questions_read = self.question_reader(dialogs.questions, embeddings, train)
        each_word = functools.partial(questions_read.each_word, rounds_first=True)
        words, word_mask = each_word(), jnp.swapaxes(dialogs.questions.mask, 0, 1)
        questions = [
            Memory(words, each_word(block.fca["question"].key), word_mask) for block in self.copies
        ]
        summaries = self.copies[0].fca["question"](questions[0])
        return Encoded(images, histories, questions, summaries), questions_read, history_read

    def _all_rounds(self, encoded: Encoded, skips_padding: bool = False) -> Attended:
        """Returns each round's features and weights [B, T, ...] under the true history."""
        summaries = encoded.question_summaries
        start = Awareness(*jnp.zeros((2, *summaries.shape[1:]), summaries.dtype))
        asked = encoded.questions, summaries, jnp.arange(len(summaries))
        shared = encoded.images, encoded.histories
        if self.is_initializing():  # This makes the weights, which the scan only reads.
            self._true_round(shared, start, jax.tree.map(lambda rounds: rounds[0], asked))
        unbound = self.copy(parent=None)

        def turn(shared: Any, awareness: Awareness, asked: Any) -> Any:
            return unbound.apply(shared[0], shared[1], awareness, asked, method="_true_round")

        exists = encoded.histories[0].mask.any(axis=0)
        chosen: Turn = unless_padding(turn, lambda own: ~exists[own[2]]) if skips_padding else turn
        by_round = scan_turns(chosen, self.arithmetic, (self.variables, shared), start, asked)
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
        if not self.co_attention:
            attend, plain = self.copies[0].fca, by_copy[0]
            weights = Triplet(
                attend["image"].weights(plain.image, summary),
                attend["history"].weights(plain.history),
                attend["question"].weights(plain.question),
            )
            return Triplet._make(map(Memory.pooled, plain, weights, strict=True)), weights

        gate = self.gate(summary, awareness.history) if self.history_gate else 0.0
        features = jnp.stack([gate * awareness.image, gate * awareness.history, summary], axis=1)
        for depth in range(self.blocks):
            copy = depth % len(self.copies)
            features, weights = self.copies[copy](by_copy[copy], features, depth > 0, in_rollout)
        return Triplet._make(jnp.unstack(features, axis=1)), weights

    def _fuse(self, features: Triplet[jax.Array], train: bool = False) -> jax.Array:
        """Returns the encoding of Eq. 9."""
        if not self.fuse_history:
            features = features._replace(history=jnp.zeros_like(features.history))
        joined = self.drop(jnp.concatenate(features, axis=-1), deterministic=not train)
        return jnp.tanh(self.fusion(joined))
