"""What an LSTM is told about some sentences: which states to compute, and where each one lies."""

from typing import Any

import jax

from hast_jax.core.padding import Array, pad_rows
from hast_jax.data.batch import Sentences

ROOT = 0


class Plan(Sentences):
    """States are stored in rows, one for each planned prefix. Row ROOT is the empty prefix."""

    paths: Array  # [..., L] row of each sentence's prefixes, ROOT past its end

    @property
    def mask(self) -> Array:
        return self.paths != ROOT

    def tokens(self) -> jax.Array:
        return self.nodes()[0][self.paths]

    def nodes(self) -> tuple[jax.Array, jax.Array]:
        """Returns the word id of each row's last word, and the row of its parent."""
        raise NotImplementedError

    def parent_rows(self) -> int:
        """Returns how many first rows may have children."""
        return len(self.nodes()[0])


class Answers(Sentences):
    """Distinct candidate answers, whose number varies from batch to batch."""

    plan: Plan  # [S, L]
    positions: Array  # [words] where the flattened `plan.paths` holds a word; then out of range

    def tokens(self) -> jax.Array:
        return self.plan.tokens()

    def sizes(self) -> tuple[Any, int, int]:
        return self.plan.sizes(), len(self.plan.paths), len(self.positions)

    def padded(self, sizes: tuple[Any, int, int]) -> Answers:
        plan = self.plan.padded(sizes[0])
        paths = pad_rows(plan.paths, sizes[1])
        positions = pad_rows(self.positions, sizes[2], fill=paths.size)
        return Answers(plan.replace(paths=paths), positions)


def aligned(rows: int) -> int:
    """Rounds up to a multiple of 8, which the matrix units of a GPU take without a padded copy."""
    return rows + -rows % 8
