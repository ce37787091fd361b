"""The synergistic stage (Synergistic paper, Section 3.2): its network, and what it scores."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from hast_jax.data.batch import EncoderInputs
from hast_jax.hast.advantage import adverse_answers
from hast_jax.models.encoders.base import Encoding
from hast_jax.models.layers.attention import Memory
from hast_jax.models.layers.mfb import Mfb, MfbAttention
from hast_jax.models.text.lstm.reader import SentenceEncoder, last_states
from hast_jax.recipes.settings import ModelSettings
from hast_jax.text.tokenizer import PAD, marked


class Reranker(nn.Module):
    settings: ModelSettings

    def setup(self) -> None:
        settings = self.settings
        self.lstm = SentenceEncoder(settings.hidden_size, 1)
        self.attention = MfbAttention(settings.mfb_size, settings.mfb_factors, guidances=2)
        self.fusion = Mfb(settings.mfb_size, settings.mfb_factors, guidances=2)
        self.drop = nn.Dropout(settings.dropout)
        # The fused vector has unit length, not unit variance.
        self.score = self.param("score", nn.initializers.normal(1), (settings.mfb_size,))

    def __call__(
        self, inputs: EncoderInputs, encoding: Encoding, words: jax.Array, train: bool = False
    ) -> jax.Array:
        """Eq. 7-9: the scores [B, T, N] of the answers `words` [B, T, N, L]; -inf for a blank."""
        questions = inputs.dialogs.questions
        asked = last_states(self.lstm(questions, inputs.embeddings), questions)
        asked = jax.tree.map(lambda state: state[:, :, None], asked)
        pairs = self.lstm.extend(asked, marked(words), inputs.embeddings)[-1].hidden
        guidances = [
            self.drop(part, deterministic=not train)
            for part in (pairs, encoding.history[:, :, None])
        ]
        keys, mask = self.attention.key(encoding.regions), encoding.region_mask[:, None, None]
        image = self.attention(Memory(encoding.regions, keys, mask), *guidances)
        scores = self.fusion(image, *guidances) @ self.score
        return jnp.where(words[..., 0] == PAD, -jnp.inf, scores)


def training_set(
    key: jax.Array, scores: jax.Array, targets: jax.Array, top: int, pool: int
) -> jax.Array:
    """Options [..., top]: the true one, then a draw from the `pool` best wrong ones."""
    # Rounds with few options must not fill up with the true one again.
    wrong, _ = adverse_answers(jnp.maximum(scores, jnp.finfo(scores.dtype).min), targets, pool)
    exists = jnp.take_along_axis(scores, wrong, axis=-1) > -jnp.inf
    _, drawn = lax.top_k(
        jax.random.uniform(key, wrong.shape) + exists, min(top - 1, wrong.shape[-1])
    )
    return jnp.concatenate([targets[..., None], jnp.take_along_axis(wrong, drawn, -1)], axis=-1)


def merged_scores(first: jax.Array, chosen: jax.Array, second: jax.Array) -> jax.Array:
    """One score for each option [..., N] that ranks as both stages do, for ensembles to sum.

    Re-ranked options get their stage-two log-probability. The others go on 1 below the lowest
    of those, with the gaps that they had in stage one.

    Args:
        first: [..., N] stage one's scores.
        chosen: [..., top] its best options, in order.
        second: [..., top] their stage-two scores.
    """
    exists = second > -jnp.inf
    second = jnp.where(exists, jax.nn.log_softmax(second), -jnp.inf)

    def lowest(scores: jax.Array) -> jax.Array:
        return jnp.where(exists, scores, jnp.finfo(scores.dtype).max).min(axis=-1, keepdims=True)

    rest = (first - lowest(jnp.take_along_axis(first, chosen, axis=-1))) + (lowest(second) - 1)
    return jnp.put_along_axis(rest, chosen, second, axis=-1, inplace=False)
