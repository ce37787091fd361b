"""Embeds sentences with a model's published weights, which training never changes."""

import functools
import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hast_jax.core.console import progress
from hast_jax.core.padding import PAD, pad_rows
from hast_jax.core.storage import cached_array
from hast_jax.data.trunk import Role
from hast_jax.models.layers.arithmetic import Arithmetic
from hast_jax.models.transformer.bert import Bert, Tokens, load_bert
from hast_jax.models.transformer.chunks import Chunks, sum_over_chunks
from hast_jax.models.transformer.layers import Sight
from hast_jax.models.transformer.shortcuts import word_directions
from hast_jax.pretrained.pieces import PieceTokenizer
from hast_jax.pretrained.published import Published

_BLOCK = 1024  # Sentences go in blocks of this many, so that one compilation serves any number.
_CHUNK_WIDTH = 64


class _Table(NamedTuple):
    hashes: np.ndarray  # sorted
    rows: np.ndarray  # the place of each hash's vector
    vectors: np.ndarray

    def __reduce__(self) -> tuple[Any, ...]:
        """Worker processes share the cache's file, which has 1 GB for BERT on VisDial."""
        return _mapped_table, (
            self.hashes,
            self.rows,
            getattr(self.vectors, "filename", self.vectors),
        )


def _mapped_table(hashes: np.ndarray, rows: np.ndarray, vectors: Any) -> _Table:
    in_memory = isinstance(vectors, np.ndarray)
    return _Table(hashes, rows, vectors if in_memory else np.load(vectors, mmap_mode="r"))


class SentenceVectors:
    """Gives the mean of a sentence's last hidden states, and the sum of its words' directions.

    That sum is divided by the root of their number. Both parts are in half precision.
    """

    def __init__(self, tokenizer: PieceTokenizer) -> None:
        self._tokenizer, self._width = tokenizer, 2 * tokenizer.published.size("hidden_size")
        self._tables: dict[str, _Table] = {}

    def remember(self, words: np.ndarray) -> None:
        """Embeds a pool [S, L] now, or finds it in the cache, so that batches only look it up."""
        hashes = _hashes(words)
        digest = hashlib.sha256(hashes.tobytes() + self._tokenizer.published.digest.encode())
        if (name := digest.hexdigest()[:16]) not in self._tables:
            vectors = cached_array("sentence_vectors", name, lambda: self._computed(words))
            order = np.argsort(hashes)
            self._tables[name] = _Table(hashes[order], order, vectors)

    def __call__(self, words: np.ndarray) -> np.ndarray:
        """Returns a vector for each of `words` [S, L]. A blank sentence gets zeros."""
        vectors, hashes = np.zeros((len(words), self._width), np.float16), _hashes(words)
        missing = words[:, 0] != PAD
        for known, rows, table in self._tables.values():
            place = np.minimum(np.searchsorted(known, hashes), len(known) - 1)
            found = missing & (known[place] == hashes)
            vectors[found], missing = table[rows[place[found]]], missing & ~found
        if missing.any():
            vectors[missing] = self._computed(words[missing])
        return vectors

    def _computed(self, words: np.ndarray) -> np.ndarray:
        published, framed = self._tokenizer.published, self._tokenizer.add_start_end(words)
        embed = _embedder(published, published.digest)
        framed = np.pad(framed, [(0, 0), (0, -framed.shape[1] % _CHUNK_WIDTH)])
        blocks: Any = np.split(framed, range(_BLOCK, len(framed), _BLOCK))
        if len(blocks) > 1:
            blocks = progress(blocks, "embedding answers")
        vectors = [np.asarray(embed(pad_rows(block, _BLOCK)), np.float16) for block in blocks]
        return np.concatenate(vectors)[: len(words)]


def _hashes(words: np.ndarray) -> np.ndarray:
    """Returns 64 bits for each sentence, whatever its padding."""
    factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return words.astype(np.uint64) @ (factors | np.uint64(1))


@functools.lru_cache(maxsize=1)
def _embedder(published: Published, digest: str) -> Callable[[np.ndarray], jax.Array]:
    """Computes in float32 on every device, so that a run's answers get the same vectors on all.

    The `digest` keeps a folder whose weights were replaced from finding the old ones here.
    """
    bert = Bert.of(published, Arithmetic())

    def sums(shared: Any, chunks: Chunks) -> jax.Array:
        weights, ids = shared
        roles = jnp.full_like(chunks.offsets, Role.CONTEXT)
        tokens = Tokens(ids[chunks.texts, chunks.offsets], chunks.offsets, roles)
        hidden: Any = bert.apply({"params": weights}, tokens, Sight(chunks.same_text()))[0]
        count = jnp.sum(chunks.same_text(), axis=-1, keepdims=True)
        is_word = (chunks.offsets[..., None] > 0) & (chunks.offsets[..., None] < count - 1)
        words = word_directions(weights["words"], tokens.ids) * is_word
        shares = jnp.concatenate([hidden / count, words / jnp.maximum(count - 2, 1) ** 0.5], -1)
        zeros = jnp.zeros((len(ids), shares.shape[-1]))
        return zeros.at[chunks.texts].add(shares * chunks.real[..., None])

    @jax.jit
    def embed(weights: Any, ids: jax.Array) -> jax.Array:
        lengths = jnp.sum(ids != PAD, axis=-1)
        at_once = 8 if jax.default_backend() == "cpu" else 128
        return sum_over_chunks(sums, (weights, ids), lengths[None], ids.shape[1], at_once)

    return functools.partial(embed, jax.device_put(load_bert(published)))
