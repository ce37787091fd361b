"""A text whose keys and values are kept, so that only what changes in it is read again."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from hast_jax.core.padding import Array, pad_rows
from hast_jax.models.language.answer_trees import Nodes, Tree, chunks_of
from hast_jax.models.language.language_model import LanguageModel
from hast_jax.models.layers.arithmetic import exact_einsum
from hast_jax.models.transformer.layers import Projections
from hast_jax.models.transformer.llama import Llama
from hast_jax.pretrained.chat_format import Ids
from hast_jax.pretrained.weights import Params

_PROMPT_STEP = 48  # A prompt is read in steps of so many tokens, and an answer in steps of one.
_SLOT_STEP = 192
_NODES_AT_ONCE = {False: 256, True: 1024}  # in narrow steps and in wide ones


class CachedText:
    """The embeddings `image` [tokens, width] stand in for the text's image tokens."""

    def __init__(self, model: LanguageModel, image: Array | None = None) -> None:
        self._model, self._image = model, image
        self._ids: Ids = ()
        self._past: Projections | None = None

    def greedy(self, prompt: Ids) -> Iterator[tuple[int, float]]:
        """Yields the likeliest next token and its log-probability, until the positions are full."""
        ids = prompt
        while len(ids) <= self._model.positions:
            scores = self.next_scores(ids, singly=len(ids) > len(prompt))
            token = int(scores.argmax())
            yield token, float(scores[token])
            ids += (token,)

    def next_scores(self, ids: Ids, singly: bool = False) -> np.ndarray:
        """Returns the log-probabilities of the next token. `singly` suits one new token."""
        # With all the slots from the start, no later turn compiles.
        return np.asarray(self._read(ids, self._model.positions, singly))

    def likelihoods(self, rounds: Sequence[tuple[Ids, Sequence[Ids]]]) -> list[np.ndarray]:
        """Returns for each prompt the log-probability of each of its answers and their end."""
        model, longest = self._model, max((prompt for prompt, _ in rounds), key=len)
        self._read(longest, len(longest))
        forks = [_shared(prompt[:-1], longest) for prompt, _ in rounds]
        trees = [
            Tree(fork, prompt[fork:], answers)
            for fork, (prompt, answers) in zip(forks, rounds, strict=True)
        ]
        pending = []
        for chunk in chunks_of(trees, _NODES_AT_ONCE[model.network.arithmetic.wide]):
            vectors, end = model.embeddings[chunk.nodes.ids], model.format.end
            scores = _score(model.network, model.params, self._past, vectors, chunk.nodes, end)
            pending.append((chunk.last_nodes, scores))
        found: dict[tuple[int, Ids], np.float32] = {}
        for last_nodes, scores in pending:
            found |= zip(last_nodes, np.asarray(scores)[list(last_nodes.values())], strict=True)
        return [np.array([found[n, own] for own in tree.answers]) for n, tree in enumerate(trees)]

    def _read(self, ids: Ids, slots: int, singly: bool = False) -> jax.Array:
        """Makes the cache hold `ids`, and returns the log-probabilities of the token after them."""
        model, step = self._model, 1 if singly else _PROMPT_STEP
        kept = _shared(ids[:-1], self._ids)
        vectors = self._vectors(ids, kept)
        # A step uses up its cache, so after an interruption the next call must start anew.
        past, self._past, self._ids = self._with_room(slots + _PROMPT_STEP), None, ()
        for start in range(0, len(vectors), step):
            own = vectors[start : start + step]
            past, scores = _extend(
                model.network, model.params, past, pad_rows(own, step), kept + start, len(own)
            )
        self._past, self._ids = past, ids
        return scores

    def _vectors(self, ids: Ids, start: int) -> np.ndarray:
        vectors = self._model.embeddings[list(ids[start:])].astype(np.float32)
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


def _run(
    network: Llama, params: Params, past: Projections, vectors: Array, *layout: Array
) -> tuple[jax.Array, Projections]:
    """The `layout` is each token's position, its count of cached tokens, and a mask among them."""
    positions, forks, among = layout
    mask = jnp.concatenate([jnp.arange(past.keys.shape[-1]) < forks[:, None], among], axis=-1)
    vectors = jnp.asarray(vectors, jnp.float32)
    hidden, own = network.apply(
        {"params": params}, vectors[None], positions[None], mask[None], past
    )
    return hidden[0], cast(Projections, own)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=2)
def _extend(
    network: Llama, params: Params, past: Projections, vectors: Array, start: int, count: int
) -> tuple[Projections, jax.Array]:
    steps = jnp.arange(len(vectors))
    layout = start + steps, jnp.full_like(steps, start), steps[:, None] >= steps
    hidden, own = _run(network, params, past, vectors, *layout)
    logits = exact_einsum("vd,d->v", params["output"], hidden[count - 1])
    return _written(past, own, start), jax.nn.log_softmax(logits)


@functools.partial(jax.jit, static_argnums=0)
def _score(
    network: Llama, params: Params, past: Projections, vectors: Array, nodes: Nodes, end: int
) -> jax.Array:
    """Returns for each node the log-probability of the answer that ends after it."""
    hidden, _ = _run(network, params, past, vectors, nodes.positions, nodes.forks, nodes.ancestors)
    logits = exact_einsum("wd,vd->wv", hidden, params["output"])
    totals = jax.nn.logsumexp(logits, axis=-1)
    own = logits[nodes.parents, nodes.ids] - totals[nodes.parents]
    return jnp.sum(own * (nodes.ancestors & nodes.in_answer), axis=-1) + logits[:, end] - totals
