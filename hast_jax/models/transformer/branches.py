"""Branches: answers that hang on a trunk's questions, and attend to its cached keys and values.

A branch sees the trunk up to its question, and itself. Its positions go on from the question's.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from hast_jax.core.padding import PAD, Array
from hast_jax.data.trunk import Role, Trunk
from hast_jax.models.transformer.bert import Tokens
from hast_jax.models.transformer.chunks import Chunks, sum_over_chunks
from hast_jax.models.transformer.layers import Projections, Sight
from hast_jax.pretrained.weights import Params

_CHUNK_WIDTH = 64
# A turn of the loop takes about this many tokens, in narrow steps and in wide ones.
_TOKENS_AT_ONCE = {False: 512, True: 8192}


class Forks(NamedTuple):
    """Where branches hang. Each is [B, M], and an `end` of 0 stands for no question."""

    context_end: jax.Array
    first: jax.Array
    end: jax.Array
    position: jax.Array

    @classmethod
    def of(cls, trunk: Trunk, ends: Array) -> Forks:
        """Takes the slots [B, M] at which the questions end."""
        first, position = (
            jnp.take_along_axis(own, jnp.maximum(ends - 1, 0), axis=1)
            for own in (trunk.firsts, trunk.positions)
        )
        context_end = jnp.broadcast_to(trunk.context_ends[:, None], ends.shape)
        return cls(context_end, first, jnp.asarray(ends), position + 1)


def visible(context_end: Array, first: Array, end: Array, slots: int) -> jax.Array:
    """Marks the slots [..., S] of the context, and those from `first` up to `end`."""
    slot = jnp.arange(slots)
    return (slot < context_end[..., None]) | ((first[..., None] <= slot) & (slot < end[..., None]))


def branch_means(
    text: Any,
    weights: Params,
    past: Projections,
    forks: Forks,
    words: jax.Array,
    direction: jax.Array,
    dropout: float = 0.0,
    key: jax.Array | None = None,
) -> jax.Array:
    """Returns the mean hidden state of each answer `words` [B, T, N, L] along `direction`.

    `forks` is [B, T], and the result is [B, T, N].
    """
    dialogs, _, options, length = words.shape

    def sums(shared: Any, chunks: Chunks) -> jax.Array:
        weights, past, forks, ids, direction, key = shared
        fork = jax.tree.map(chunks._replace(texts=chunks.texts // options).of_text, forks)
        own = ids[chunks.rows[:, None], chunks.texts, chunks.offsets]
        tokens = Tokens(own, fork.position + chunks.offsets, jnp.full_like(own, Role.ANSWER))
        key = None if key is None else jax.random.fold_in(key, chunks.turn)
        sight = _sight(past.keys.shape[-1], chunks, fork, chunks.same_text())
        hidden, _ = text.run(weights, tokens, sight, past, dropout=dropout, key=key)
        along = jnp.sum(hidden * direction, axis=-1) * chunks.real
        return jnp.zeros(ids.shape[:2]).at[chunks.rows[:, None], chunks.texts].add(along)

    ids = words.reshape(dialogs, -1, length)
    lengths = jnp.sum(words != PAD, axis=-1) * (forks.end > 0)[..., None]
    width = max(_CHUNK_WIDTH, length)
    at_once = _at_once(text.arithmetic.wide, width, ids.size // 4)
    shared = weights, past, forks, ids, direction, key
    total = sum_over_chunks(sums, shared, lengths.reshape(dialogs, -1), width, at_once)
    return total.reshape(lengths.shape) / jnp.maximum(lengths, 1)


def tampered_means(
    read_on: Callable[[Any, Tokens, Sight], jax.Array],
    trunk: Trunk,
    read: Any,
    means: jax.Array,
    answers: jax.Array,
    wide: bool,
) -> jax.Array:
    """Returns each round's mean state [K, B, S, T, width] after a changed answer.

    `answers` [K, B, S, L] replace those of the first S rounds, one at a time. Such a branch goes
    on with the turns that follow its answer in the trunk. `means` [B, T, width] are the trunk's,
    and `read_on(read, tokens, sight)` gives the states of tokens that continue it.
    """
    lanes, dialogs, changed, length = answers.shape
    rounds, width = means.shape[1], trunk.ids.shape[1] + length
    # An answer that the next window repeats starts a second branch there.
    starts, resumes, stops = jnp.unstack(
        trunk.forks[:, :, :changed].reshape(dialogs, -1, 3), axis=2
    )
    answers = jnp.tile(answers, (1, 1, 2, 1))
    # All lanes leave room for the longest answer, so that they share their chunks.
    gaps = jnp.sum(answers != PAD, axis=-1).max(axis=0)

    def sums(shared: Any, chunks: Chunks) -> jax.Array:
        trunk, read, answers, places = shared
        fork = jax.tree.map(chunks.of_text, Forks.of(trunk, places[0]))
        start, resume, gap = map(chunks.of_text, places)
        in_answer, rows = chunks.offsets < gap, chunks.rows[:, None]
        # A new answer takes its round, and whether it is read, from the true answer's first token.
        slots = jnp.where(in_answer, start, resume + chunks.offsets - gap)
        ids, positions, roles, ends, in_round, is_read = (
            own.at[rows, slots].get(mode="clip")
            for own in (
                trunk.ids,
                trunk.positions,
                trunk.roles,
                trunk.ends,
                trunk.rounds,
                trunk.read,
            )
        )
        roles, ends = jnp.where(in_answer, Role.ANSWER, roles), jnp.where(in_answer, 0, ends)
        is_read &= ~in_answer | (start < resume)
        in_order = chunks.same_text() & (ends[:, None] <= ends[:, :, None])

        def lane(answers: jax.Array) -> jax.Array:
            words = answers.at[rows, chunks.texts, chunks.offsets].get(mode="clip")
            shift = chunks.of_text(jnp.sum(answers != PAD, axis=-1)) - (resume - start)
            moved = jnp.where(in_answer, fork.position + chunks.offsets, positions + shift)
            tokens = Tokens(jnp.where(in_answer, words, ids), jnp.maximum(moved, 0), roles)
            real = chunks.real & (tokens.ids != PAD)
            sight = _sight(trunk.ids.shape[1], chunks, fork, in_order & real[:, None])
            counted = jnp.pad(
                read_on(read, tokens, sight), [(0, 0), (0, 0), (0, 1)], constant_values=1
            )
            zeros = jnp.zeros((dialogs, changed, rounds, counted.shape[-1]))
            place = rows, chunks.texts % changed, in_round
            return zeros.at[place].add(counted * (real & is_read)[..., None])

        return jax.vmap(lane)(answers)

    lengths = jnp.where(starts > 0, gaps + stops - resumes, 0)
    shared = trunk, read, answers, (starts, resumes, gaps)
    at_once = _at_once(wide, lanes * width, lanes * width * dialogs)
    total, count = jnp.split(sum_over_chunks(sums, shared, lengths, width, at_once), [-1], axis=-1)
    # A round that does not see the changed answer keeps its output.
    return jnp.where(count > 0, total / jnp.maximum(count, 1), means[:, None])


def _sight(slots: int, chunks: Chunks, fork: Forks, own: jax.Array) -> Sight:
    earlier = visible(fork.context_end, fork.first, fork.end, slots)
    return Sight(jnp.concatenate([earlier, own], axis=-1), chunks.rows)


def _at_once(wide: bool, chunk_tokens: int, usual_tokens: int) -> int:
    return max(min(_TOKENS_AT_ONCE[wide], usual_tokens) // chunk_tokens, 1)
