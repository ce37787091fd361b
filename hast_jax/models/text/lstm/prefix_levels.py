"""The wide plan of a prefix tree: all prefixes of one length are a level, computed in one step."""

import itertools

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from hast_jax.core.padding import PAD, Array, distinct_sentences
from hast_jax.models.text.lstm.plan import ROOT, Plan, aligned
from hast_jax.models.text.lstm.prefix_tree import opens_prefix


class PrefixLevels(Plan):
    """States are stored in rows: the empty prefix, then one level after another."""

    word: Array  # [nodes] vocabulary ids
    parent: Array  # [nodes] place in the level before; in the first level, the given state
    widths: tuple[int, ...] = flax.struct.field(pytree_node=False)  # [L] the nodes of each level

    def by_level(self, nodes: Array) -> list[jax.Array]:
        return jnp.split(nodes, list(itertools.accumulate(self.widths[:-1])))

    def nodes(self) -> tuple[jax.Array, jax.Array]:
        firsts = itertools.accumulate(self.widths[:-1], initial=1)
        first_level, *later = self.by_level(self.parent)
        parents = [first + parent for first, parent in zip(firsts, later, strict=False)]
        roots = jnp.full(1 + len(first_level), ROOT)
        return jnp.pad(self.word, (1, 0)), jnp.concatenate([roots, *parents])

    def sizes(self) -> tuple[int, ...]:
        return self.widths

    def padded(self, sizes: tuple[int, ...]) -> PrefixLevels:
        widths = tuple(map(aligned, sizes))
        spare = np.subtract(widths, self.widths)
        gaps = (spare.cumsum() - spare).astype(np.int32)
        nodes = np.zeros((2, sum(widths)), np.int32)
        nodes[:, np.arange(len(self.word)) + gaps.repeat(self.widths)] = self.word, self.parent
        return PrefixLevels(
            paths=self.paths + gaps * self.mask, word=nodes[0], parent=nodes[1], widths=widths
        )


def build_levels(tokens: np.ndarray, starts: np.ndarray | None = None) -> PrefixLevels:
    """Plans the sentences `tokens` [..., L], as `build_tree` does."""
    flat = tokens.reshape(-1, tokens.shape[-1])
    first = np.zeros_like(flat[:, :1]) if starts is None else starts.reshape(-1, 1)
    # A state's number, as a word before the first, keeps its sentences apart from the others.
    sentences, sentence_of = distinct_sentences(
        np.concatenate([1 + first, flat], 1, dtype=np.int32)
    )
    columns = np.ascontiguousarray(sentences.T)
    opens, words = opens_prefix(columns)[1:], columns[1:]
    # A level past the longest sentence gets one unused node, since no step can be empty.
    opens[:, 0] |= ~opens.any(axis=1)
    places = np.cumsum(opens, axis=1, dtype=np.int32) - 1
    widths = places[:, -1] + 1
    rows = (1 + widths.cumsum(dtype=np.int32) - widths)[:, None] + places
    return PrefixLevels(
        paths=np.where(words == PAD, ROOT, rows).T[sentence_of].reshape(tokens.shape),
        word=words[opens],
        parent=np.concatenate([columns[:1] - 1, places[:-1]])[opens],
        widths=tuple(widths.tolist()),
    )
