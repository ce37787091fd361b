"""The synergistic stage (Synergistic paper, Section 3.2): its network, and what it scores."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from hast_jax.core.keys import at_least, one_of
from hast_jax.core.padding import NONE, PAD
from hast_jax.data.batch import EncoderInputs
from hast_jax.hast.advantage import adverse_answers
from hast_jax.models.encoders.base import Encoding
from hast_jax.models.heads.repeats import Repeats
from hast_jax.models.layers.arithmetic import exact_matmul
from hast_jax.models.layers.attention import Memory
from hast_jax.models.layers.mfb import Mfb, MfbAttention
from hast_jax.models.part import MfbPart


class Reranker(MfbPart):
    """Each `rerank_design` changes one more thing than the one before it.

    `top` trains on the options that evaluation will choose, `residual` adds to stage one's scores,
    and `repeats` also scores the words that an answer shares with its dialog.
    """

    rerank_design: str = one_of("paper", "top", "residual", "repeats")
    rerank_top: int = at_least(2, default=10)
    rerank_pool: int = at_least(1, default=30)
    rerank_train_top: int = at_least(0, default=0)

    @property
    def draws_options(self) -> bool:
        return self.rerank_design == "paper"

    @property
    def reads_words(self) -> bool:
        return self.rerank_design == "repeats"

    @property
    def _residual(self) -> bool:
        return self.rerank_design in ("residual", "repeats")

    def setup(self) -> None:
        self.reader = self.text.reader(self.hidden_size, 1, name="lstm")
        self.attention = self.mfb(MfbAttention, guidances=2)
        self.fusion = self.mfb(Mfb, guidances=2)
        self.drop = nn.Dropout(self.dropout)
        self.repeats = Repeats(len(self.text.tokenizer))
        # The fused vector has unit length, not unit variance. A residual starts at 0.
        start = nn.initializers.zeros if self._residual else nn.initializers.normal(1)
        self.score = self.param("score", start, (self.mfb_size,))

    def __call__(
        self,
        inputs: EncoderInputs,
        encoding: Encoding,
        words: jax.Array,
        first: jax.Array,
        train: bool = False,
    ) -> jax.Array:
        """Scores the answers `words` [B, T, N, L] by Eq. 7-9. A blank answer gets -inf.

        `first` [B, T, N] are stage one's scores, of which the paper makes no use.
        """
        encoding.require_whole("The re-ranker")
        asked = self.reader(inputs.dialogs.questions, inputs.embeddings).last()
        asked = jax.tree.map(lambda state: state[:, :, None], asked)
        answers = self.text.tokenizer.add_start_end(words)
        pairs = self.reader.extend(asked, answers, inputs.embeddings)[-1].hidden
        guidances = [
            self.drop(part, deterministic=not train)
            for part in (pairs, encoding.history[:, :, None])
        ]
        keys, mask = self.attention.key(encoding.regions), encoding.region_mask[:, None, None]
        weights = self.attention.weights(Memory(encoding.regions, keys, mask), *guidances)
        fused = self.fusion.with_attended(weights, encoding.regions, *guidances)
        scores = exact_matmul(fused, self.score)
        if self._residual:
            scores += first
        if self.reads_words:
            scores += self.repeats(encoding.heard, words)
        return jnp.where(words[..., 0] == PAD, -jnp.inf, scores)

    @nn.nowrap
    def training_set(
        self, key: jax.Array, scores: jax.Array, targets: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the options to train on [..., top], and the true one's place in them or NONE."""
        if self.draws_options:
            chosen = training_set(key, scores, targets, self.rerank_top, self.rerank_pool)
            return chosen, jnp.zeros_like(targets)
        chosen = self.best_options(scores)[..., : self.rerank_train_top or None]
        is_true = chosen == targets[..., None]
        return chosen, jnp.where(is_true.any(axis=-1), is_true.argmax(axis=-1), NONE)

    @nn.nowrap
    def best_options(self, first: jax.Array) -> jax.Array:
        """Returns the options [..., top] that evaluation re-ranks, given stage one's scores."""
        return lax.top_k(first, min(self.rerank_top, first.shape[-1]))[1]


def training_set(
    key: jax.Array, scores: jax.Array, targets: jax.Array, top: int, pool: int
) -> jax.Array:
    """Returns the true option, then a draw from the `pool` best wrong ones: [..., top]."""
    # Rounds with few options must not fill up with the true one again.
    wrong, _ = adverse_answers(jnp.maximum(scores, jnp.finfo(scores.dtype).min), targets, pool)
    exists = jnp.take_along_axis(scores, wrong, axis=-1) > -jnp.inf
    _, drawn = lax.top_k(
        jax.random.uniform(key, wrong.shape) + exists, min(top - 1, wrong.shape[-1])
    )
    return jnp.concatenate([targets[..., None], jnp.take_along_axis(wrong, drawn, -1)], axis=-1)


def merged_scores(first: jax.Array, chosen: jax.Array, second: jax.Array) -> jax.Array:
    """Returns one score for each option [..., N] that ranks as both stages do.

    Re-ranked options get their stage-two log-probability. The remaining options keep their
    stage-one order and gaps, and start 1 below all re-ranked ones. Ensembles sum these scores.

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
