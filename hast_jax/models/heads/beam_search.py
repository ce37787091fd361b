"""Beam search, as the Synergistic paper describes it in Section 5.5."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from hast_jax.core.padding import PAD
from hast_jax.text.tokenizer import Tokenizer


class Beams(NamedTuple):
    words: jax.Array  # [..., W, steps] without the start and end ids; blank where none was found
    log_probabilities: jax.Array  # [..., W]

    def best(self, others: Beams, by: jax.Array) -> Beams:
        """Returns the W best of these beams and the `others`, by the keys `by` [..., 2 W]."""
        _, chosen = lax.top_k(by, self.log_probabilities.shape[-1])
        return _take(
            jax.tree.map(lambda *both: jnp.concatenate(both, axis=1), self, others), chosen
        )


class _Search(NamedTuple):
    position: jax.Array
    state: Any
    last_words: jax.Array
    partial: Beams
    complete: Beams


def beam_search(
    step: Callable[[Any, jax.Array], tuple[Any, jax.Array]],
    start: Any,
    tokenizer: Tokenizer,
    width: int,
    steps: int,
) -> Beams:
    """Returns the `width` best complete answers of each of S searches, filled up with partial ones.

    An answer has at least one word, and no special one such as `<unk>`.

    Args:
        step: from states [S, W, ...] and words [S, W] to the next states, and the
            log-probabilities [S, W, V] of the word after.
        start: states [S, ...], before the start id.
        tokenizer: it has the special ids.
        width: W.
        steps: the most words in an answer, its end included.
    """

    def advance(search: _Search) -> _Search:
        position = search.position
        state, log_probabilities = step(search.state, search.last_words)
        vocabulary = jnp.arange(log_probabilities.shape[-1])
        allowed = vocabulary >= tokenizer.end + (position == 0)
        totals = search.partial.log_probabilities[..., None] + log_probabilities
        totals, chosen = lax.top_k(
            jnp.where(allowed, totals, -jnp.inf).reshape(len(totals), -1), width
        )
        beam, word = jnp.divmod(chosen, len(vocabulary))
        state, words = _take((state, search.partial.words), beam)
        words = words.at[..., position].set(jnp.where(word == tokenizer.end, PAD, word))

        ended = Beams(words, jnp.where(word == tokenizer.end, totals, -jnp.inf))
        keys = jnp.concatenate([search.complete.log_probabilities, ended.log_probabilities], -1)
        partial = Beams(words, jnp.where(word == tokenizer.end, -jnp.inf, totals))
        return _Search(position + 1, state, word, partial, search.complete.best(ended, keys))

    def can_improve(search: _Search) -> jax.Array:
        best_partial = search.partial.log_probabilities.max(axis=-1)
        return (search.position < steps) & jnp.any(
            best_partial > search.complete.log_probabilities[:, -1]
        )

    state = jax.tree.map(lambda part: jnp.repeat(part[:, None], width, axis=1), start)
    shape = len(jax.tree.leaves(start)[0]), width
    nothing = Beams(jnp.full((*shape, steps), PAD), jnp.full(shape, -jnp.inf))
    empty = nothing._replace(log_probabilities=nothing.log_probabilities.at[:, 0].set(0))
    search = _Search(jnp.asarray(0), state, jnp.full(shape, tokenizer.start), empty, nothing)
    *_, partial, complete = lax.while_loop(can_improve, advance, search)

    found = jnp.concatenate([complete.log_probabilities, partial.log_probabilities], -1) > -jnp.inf
    beams = complete.best(partial, found.astype(int))  # Equal keys keep their order.
    return beams._replace(words=beams.words * (beams.log_probabilities > -jnp.inf)[..., None])


def _take(beams: Any, chosen: jax.Array) -> Any:
    return jax.tree.map(lambda part: part[jnp.arange(len(chosen))[:, None], chosen], beams)
