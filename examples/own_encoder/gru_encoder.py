"""An encoder that keeps its history in a GRU, with the three methods that HAST calls."""

import flax.linen as nn
import jax.numpy as jnp

from hast_jax.models.encoders.base import DialogEncoder, Encoding
from hast_jax.models.encoders.history_rows import states_before_answers
from hast_jax.models.layers.attention import masked_softmax


class GruEncoder(DialogEncoder):
    glimpses: int = 2  # This field is the config key model.glimpses.

    def setup(self):
        super().setup()
        self.cell = nn.GRUCell(self.hidden_size)
        self.queries = [self.arithmetic.dense(self.hidden_size) for _ in range(self.glimpses)]
        self.fusion = self.arithmetic.dense(self.hidden_size)

    def __call__(self, inputs, train=False):
        return Encoding.of(self.cache(inputs, train)[1])

    def cache(self, inputs, train=False):
        dialogs, embeddings = inputs
        questions = self.question_reader(dialogs.questions, embeddings, train).last()[-1].hidden
        history = self.history_reader(dialogs.history, embeddings, train)
        rows, regions = history.last()[-1].hidden, self.regions(dialogs)
        # Round t knows rows 0 to t: the caption and the earlier rounds.
        memories = [jnp.zeros_like(rows[:, 0])]
        for row in rows.swapaxes(0, 1):
            memories.append(self.cell(memories[-1], row)[0])
        memories = jnp.stack(memories[1:], axis=1)
        unanswered = states_before_answers(history, dialogs)
        cache = (regions, questions, rows), (memories[:, :-1], unanswered, embeddings)
        return cache, self.respond(regions, questions, memories)

    def state_after(self, cache, answers):
        memories, unanswered, embeddings = cache[1]
        rows = self.history_reader.extend(unanswered, answers, embeddings)[-1].hidden
        return self.cell(jnp.broadcast_to(memories, rows.shape), rows)[0]

    def step(self, cache, memory, t):
        regions, questions, rows = cache[0]
        output = self.respond(regions, questions[:, t, None], memory[:, None])[:, 0]
        return output, self.cell(memory, jnp.take(rows, t + 1, axis=1, mode="clip"))[0]

    def respond(self, regions, questions, memories):
        """Looks at the image once for each glimpse. The arrays are [dialogs, rounds, width]."""
        parts = [jnp.concatenate([questions, memories], axis=-1)]
        for query in self.queries:
            logits = query(parts[0]) @ regions.values.mT
            parts.append(masked_softmax(logits, regions.mask[:, None]) @ regions.values)
        return jnp.tanh(self.fusion(jnp.concatenate(parts, axis=-1)))
