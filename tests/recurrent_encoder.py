"""A second encoder for HAST: its history is a recurrent state, where HACAN's is rows."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from hast_jax.core.padding import PAD
from hast_jax.models.encoders.base import DialogEncoder, Encoding
from tests.reference.encoders import Encoded
from tests.reference.layers import linear


def bag(tokens, embeddings):
    return (embeddings[tokens] * (tokens != PAD)[..., None]).sum(axis=-2)


class RecurrentEncoder(DialogEncoder):
    def setup(self):
        self.listen = nn.Dense(self.hidden_size)
        self.respond = nn.Dense(self.hidden_size)

    def __call__(self, inputs, train=False):
        return Encoding.of(self.cache(inputs)[1])

    def cache(self, inputs):
        dialogs, embeddings = inputs
        questions = bag(dialogs.questions.tokens(), embeddings)
        rows = bag(dialogs.history.tokens(), embeddings)
        states = [jnp.zeros((len(rows), self.hidden_size))]
        for row in rows.swapaxes(0, 1):
            states.append(self._hear(states[-1], row))
        states = jnp.stack(states[1:], axis=1)
        return (questions, rows, states, embeddings), self._answer(states, questions)

    def state_after(self, cache, answers):
        questions, _, states, embeddings = cache
        before = jnp.broadcast_to(states[:, :-1], (*answers.shape[:-1], self.hidden_size))
        return self._hear(before, questions[:, :-1] + bag(answers, embeddings))

    def step(self, cache, state, round_index):
        questions, rows, _, _ = cache
        next_row = jnp.take(rows, round_index + 1, axis=1, mode="clip")
        return self._answer(state, questions[:, round_index]), self._hear(state, next_row)

    def _hear(self, state, row):
        return jnp.tanh(self.listen(jnp.concatenate([state, row], axis=-1)))

    def _answer(self, state, question):
        return jnp.tanh(self.respond(jnp.concatenate([state, question], axis=-1)))

    @staticmethod
    def literal(params, dialog, settings, xp):
        """The same without batching or caching, for the tests."""
        weights, embeddings = params["encoder"], params["embeddings"]
        state, said = xp.zeros(settings.hidden_size), dialog.caption
        for turn in dialog.rounds:
            row, question = (embeddings[np.array(words)].sum(0) for words in (said, turn.question))
            state = xp.tanh(linear(weights["listen"], xp.concatenate([state, row])))
            yield Encoded(xp.tanh(linear(weights["respond"], xp.concatenate([state, question]))))
            said = turn.question + turn.answer
