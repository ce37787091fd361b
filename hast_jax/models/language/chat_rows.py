"""Dialogs as a chat model trains on them: one row of tokens each, which holds all its rounds."""

from collections.abc import Mapping, Sequence

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from hast_jax.core.padding import NONE, Array, pad_rows
from hast_jax.data.batch import Sentences
from hast_jax.models.language.answer_trees import Row, Tree, nodes_of
from hast_jax.pretrained.chat_format import Ids

Exchanges = Mapping[int, tuple[Ids, Ids]]  # It gives each round's prompt and its true answer.


class ChatRows(Sentences):
    """A row is a prefix tree of the rounds' prompts and answers. It is usually a single branch."""

    ids: Array  # [B, S]
    positions: Array  # [B, S]
    ancestors: Array  # [B, S, S]

    def sizes(self) -> int:
        return self.ids.shape[1]

    def padded(self, sizes: int) -> ChatRows:
        more = 0, sizes - self.sizes()
        ancestors = np.pad(self.ancestors, [(0, 0), more, more]) | np.eye(sizes, dtype=bool)
        ids, positions = (np.pad(own, [(0, 0), more]) for own in (self.ids, self.positions))
        return ChatRows(ids, positions, ancestors)


class AnswerTokens(Sentences):
    """The P tokens of all true answers in a batch. Only they need the output layer."""

    table: Array  # [P, 4] each token's row, the slot that predicts it, its round and its id
    shape: tuple[int, int] = flax.struct.field(pytree_node=False)  # B and T

    def sizes(self) -> int:
        return len(self.table)

    def padded(self, sizes: int) -> AnswerTokens:
        return AnswerTokens(pad_rows(self.table, sizes, NONE), self.shape)

    def by_round(self, values: jax.Array) -> jax.Array:
        """Sums a value for each token into one for each round [B, T]."""
        rows, _, rounds, _ = self.table.T
        totals = jnp.zeros(self.shape).at[rows, rounds]
        return totals.add(values, mode="drop", wrap_negative_indices=False)


def pack_chats(
    dialogs: Sequence[Exchanges], shape: tuple[int, int]
) -> tuple[ChatRows, AnswerTokens]:
    """Pads the dialogs to `shape`, which is [B, T]."""
    rows, table = [Row() for _ in range(shape[0])], []
    for number, (row, exchanges) in enumerate(zip(rows, dialogs, strict=False)):
        for t, (prompt, answer) in exchanges.items():
            row.add(t, Tree(0, prompt, [answer]), answer)
            pairs = zip(row.predictors[t, answer], answer, strict=True)
            table += [(number, slot, t, token) for slot, token in pairs]
    ids, positions, _, ancestors = nodes_of(rows, max(1, *map(len, rows)))
    tokens = AnswerTokens(np.array(table, np.int32).reshape(-1, 4), shape)
    return ChatRows(ids, positions, ancestors), tokens
