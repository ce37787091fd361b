"""Scores an answer by what it repeats of its dialog, which a dot product of two vectors blurs."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.core.padding import PAD
from hast_jax.data.batch import Dialogs
from hast_jax.hast.advantage import says_the_same


class Heard(NamedTuple):
    """The word ids that each round may look back on."""

    caption: jax.Array  # [B, T, L]
    question: jax.Array  # [B, T, L]
    answers: jax.Array  # [B, T, T - 1, L] blank from the round's own answer on

    @classmethod
    def of(cls, dialogs: Dialogs) -> Heard:
        history, questions = dialogs.history.tokens(), dialogs.questions.tokens()
        rounds, length = history.shape[1:]
        places = dialogs.questions.lengths[:, :-1, None] + jnp.arange(length)
        answers = jnp.take_along_axis(history[:, 1:], places, -1, mode="fill", fill_value=PAD)
        earlier = jnp.tri(rounds, rounds - 1, -1, bool)[..., None]
        captions = jnp.broadcast_to(history[:, :1], history.shape)
        return cls(captions, questions, jnp.where(earlier, answers[:, None], PAD))


class Repeats(nn.Module):
    """A word adds a learned amount for each place that has it too. All amounts start at 0."""

    vocabulary_size: int

    @nn.compact
    def __call__(self, heard: Heard, words: jax.Array) -> jax.Array:
        """Returns a score [B, T, N] for the answers `words` [B, T, N, L]."""
        dialogs, rounds, _, length = words.shape
        answers = heard.answers[..., :length]
        places = heard.caption, heard.question, answers.reshape(dialogs, rounds, -1)
        found = [(own[:, :, None, None] == words[..., None]).any(axis=-1) for own in places]
        # Long answers repeat more by chance, which an amount for every word can offset.
        counted = jnp.stack([*found, words != PAD], axis=-1) & (words != PAD)[..., None]
        zeros, kinds = nn.initializers.zeros, counted.shape[-1]
        # A rare word has learnt little of its own, and falls back on what all words share.
        amounts = self.param("by_word", zeros, (self.vocabulary_size, kinds))[words]
        amounts += self.param("any_word", zeros, (kinds,))
        said_before = says_the_same(answers[:, :, None], words).any(axis=-1)
        whole = self.param("whole_answer", zeros, ()) * said_before
        return jnp.sum(amounts, axis=(-2, -1), where=counted) + whole
