"""For encoders that attend over history rows, where a rollout changes one row."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from hast_jax.data.batch import Dialogs
from hast_jax.models.layers.attention import Memory
from hast_jax.models.text.base import Reader, Reading, States


class ChangedRow(NamedTuple):
    place: jax.Array  # [...]
    value: jax.Array  # [..., D]

    def put_in(self, memory: Memory, key: jax.Array) -> Memory:
        """Returns `memory` [B, T, ...] with each dialog's row and its key replaced."""
        replaced = (jnp.arange(memory.mask.shape[1]) == self.place[:, None])[..., None]
        return memory._replace(
            values=jnp.where(replaced, self.value[:, None], memory.values),
            keys=jnp.where(replaced, key[:, None], memory.keys),
        )


def said_by(row_mask: jax.Array, round_index: jax.Array) -> jax.Array:
    """Marks the rows [..., T] that a round may see: the caption and the rounds before it."""
    return row_mask & (jnp.arange(row_mask.shape[-1]) <= round_index)


def states_before_answers(history: Reading, dialogs: Dialogs) -> States:
    """Returns the history's states [B, T - 1, D] after each question, ready for any answer."""
    states = history.after(jnp.roll(dialogs.questions.lengths, 1, axis=1))
    return jax.tree.map(lambda rows: rows[:, 1:], states)


def changed_rows(
    reader: Reader, before_answers: States, answers: jax.Array, embeddings: jax.Array
) -> ChangedRow:
    """Returns the rows [K, B, T - 1] that `answers` [K, B, T - 1, L] would make."""
    place = jnp.broadcast_to(1 + jnp.arange(answers.shape[2]), answers.shape[:-1])
    return ChangedRow(place, reader.extend(before_answers, answers, embeddings)[-1].hidden)
