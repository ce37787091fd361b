"""A text whose keys and values are kept, so that only what changes in it is read again."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from hast_jax.core.padding import Array, pad_rows
from hast_jax.models.language.answer_trees import Nodes, Row, Tree, nodes_of, row_width, rows_of
from hast_jax.models.language.language_model import LanguageModel
from hast_jax.models.layers.arithmetic import exact_einsum
from hast_jax.models.transformer.layers import Projections
from hast_jax.pretrained.chat_format import Ids

# A prompt is read in steps of so many tokens, and an answer in steps of one.
_TURN_STEP, _DIALOG_STEP = 48, 128
_SLOT_STEP, _SEEN_STEP = 192, 64  # The cache, and the part that options see, grow by so many.
# Attention within a row grows with the square of its width, and products want many rows.
_ROW_STEP = 128
_ROWS_AT_ONCE = {False: 4, True: 16}  # in narrow steps and in wide ones


class CachedText:
    """The embeddings `image` [tokens, width] stand in for the text's image tokens."""

    def __init__(self, model: LanguageModel, image: Array | None = None) -> None:
        self._model, self._image = model, image
        self._ids: Ids = ()
        self._past: Projections | None = None

    def greedy(self, prompt: Ids) -> Iterator[tuple[int, float]]:
        """Yields the likeliest next token and its log-probability, until the positions are full."""
        ids = prompt
        while len(ids) <= self._model.format.positions:
            scores = self.next_scores(ids, singly=len(ids) > len(prompt))
            token = int(scores.argmax())
            yield token, float(scores[token])
            ids += (token,)

    def next_scores(self, ids: Ids, singly: bool = False) -> np.ndarray:
        """Returns the log-probabilities of the next token. `singly` suits one new token."""
        # With all the slots from the start, no later turn compiles.
        slots = self._model.format.positions + _TURN_STEP
        return np.asarray(self._read(ids, slots, 1 if singly else _TURN_STEP))

    def likelihoods(self, rounds: Sequence[tuple[Ids, Sequence[Ids]]]) -> list[np.ndarray]:
        """Returns for each prompt the log-probability that each of its answers comes next."""
        longest = max((prompt for prompt, _ in rounds), key=len)
        if longest != self._ids:
            self._read(longest, len(longest) + _DIALOG_STEP, _DIALOG_STEP)
        forks = [_shared(prompt[:-1], longest) for prompt, _ in rounds]
        trees = [
            Tree(fork, prompt[fork:], answers)
            for fork, (prompt, answers) in zip(forks, rounds, strict=True)
        ]
        width, most = row_width(trees, _ROW_STEP), _ROWS_AT_ONCE[self._wide]
        groups = itertools.batched(rows_of(trees, width), most, strict=False)
        # All steps are under way before the first result is waited for.
        pending = [(rows, self._read_rows(rows, width)) for rows in groups]
        table, found = np.asarray(self._model.output), {}
        for rows, results in pending:
            for row, hidden, totals in zip(rows, *jax.device_get(results), strict=False):
                for (number, answer), nodes in row.predictors.items():
                    logits = np.vecdot(hidden[nodes], table[list(answer)])
                    found[number, answer] = np.sum(logits - totals[nodes])
        return [np.array([found[n, own] for own in tree.answers]) for n, tree in enumerate(trees)]

    @property
    def _wide(self) -> bool:
        return self._model.network.arithmetic.wide

    def _read_rows(self, rows: Sequence[Row], width: int) -> tuple[jax.Array, jax.Array]:
        """Narrow steps skip the rows that hold nothing, and the slots that no node sees."""
        assert self._past is not None
        if self._wide:
            blank = [Row()] * (_ROWS_AT_ONCE[True] - len(rows))
            return _predict(self._model, self._past, nodes_of([*rows, *blank], width))
        nodes = nodes_of(rows, width)
        slots = _SEEN_STEP * (1 + int(nodes.forks.max()) // _SEEN_STEP)
        seen = Projections(None, self._past.keys[..., :slots], self._past.values[..., :slots, :])
        return _predict(self._model, seen, nodes)

    def _read(self, ids: Ids, slots: int, step: int) -> jax.Array:
        """Makes the cache hold `ids`, and returns the log-probabilities of the token after them."""
        kept = _shared(ids[:-1], self._ids)
        vectors = self._vectors(ids, kept)
        # A step uses up its cache, so after an interruption the next call must start anew.
        past, self._past, self._ids = self._with_room(slots), None, ()
        for start in range(0, len(vectors), step):
            own = vectors[start : start + step]
            past, scores = _extend(self._model, past, pad_rows(own, step), kept + start, len(own))
        self._past, self._ids = past, ids
        return scores

    def _vectors(self, ids: Ids, start: int) -> np.ndarray:
        vectors = np.asarray(self._model.embeddings)[list(ids[start:])].astype(np.float32)
        in_image = np.equal(ids[start:], self._model.format.image_id)
        if self._image is not None and in_image.any():
            vectors[in_image] = np.asarray(self._image)[-in_image.sum() :]
        return vectors

    def _with_room(self, slots: int) -> Projections:
        """Returns the cache with at least that many slots."""
        network, old = self._model.network, self._past
        if old is not None and old.keys.shape[-1] >= slots:
            return old
        sizes, slots = network.architecture, slots + -slots % _SLOT_STEP
        heads = sizes.depth, 1, sizes.key_heads
        shapes = (*heads, sizes.head_width, slots), (*heads, slots, sizes.head_width)
        dtype = jnp.bfloat16 if network.arithmetic.bfloat16 else np.float32
        empty = Projections(None, *(jax.device_put(np.zeros(own, dtype)) for own in shapes))
        return empty if old is None else _written(empty, old, 0)


def _shared(ids: Ids, others: Ids) -> int:
    """Returns the length of the start that both have."""
    return sum(itertools.takewhile(bool, map(int.__eq__, ids, others, strict=False)))


def _written(past: Projections, new: Projections, start: jax.Array | int) -> Projections:
    keys = jax.lax.dynamic_update_slice_in_dim(past.keys, new.keys, start, axis=-1)
    values = jax.lax.dynamic_update_slice_in_dim(past.values, new.values, start, axis=-2)
    return Projections(None, keys, values)


def _mask(past: Projections, forks: Array, among: Array) -> jax.Array:
    """Each token sees its count `forks` of cached tokens, and the new ones that `among` marks."""
    return jnp.concatenate([jnp.arange(past.keys.shape[-1]) < forks[..., None], among], axis=-1)


@functools.partial(jax.jit, donate_argnums=1)
def _extend(
    model: LanguageModel, past: Projections, vectors: Array, start: int, count: int
) -> tuple[Projections, jax.Array]:
    steps = jnp.arange(len(vectors))
    mask = _mask(past, jnp.full_like(steps, start), steps[:, None] >= steps)
    hidden, own = model.read(vectors[None], start + steps[None], mask[None], past)
    logits = exact_einsum("vd,d->v", model.output, hidden[0, count - 1])
    return _written(past, own, start), jax.nn.log_softmax(logits)


@jax.jit
def _predict(model: LanguageModel, past: Projections, nodes: Nodes) -> tuple[jax.Array, jax.Array]:
    """Returns each node's hidden state, and the log of the sum of its softmax's terms."""
    mask = _mask(past, nodes.forks, nodes.ancestors)
    hidden, _ = model.read(model.embeddings[nodes.ids], nodes.positions, mask, past)
    return hidden, jax.nn.logsumexp(model.logits(hidden), axis=-1)
