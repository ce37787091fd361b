"""The synergistic stage on a pretrained model: each candidate is read as a branch of the dialog."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.core.padding import PAD
from hast_jax.data.batch import EncoderInputs
from hast_jax.hast.advantage import says_the_same
from hast_jax.models.encoders.base import Encoding
from hast_jax.models.heads.reranker import Reranker
from hast_jax.models.transformer.branches import branch_means


class BranchReranker(Reranker):
    """It adds a correction to stage one's score, which starts at 0 and so at stage one's ranks."""

    draws_options = reads_words = False

    def setup(self) -> None:
        text: Any = self.text
        self.score = self.param("score", nn.initializers.zeros, (text.bert.architecture.width,))

    def __call__(
        self,
        inputs: EncoderInputs,
        encoding: Encoding,
        words: jax.Array,
        first: jax.Array,
        train: bool = False,
    ) -> jax.Array:
        # Copies of an answer share one branch, so that they tie exactly.
        original = says_the_same(words[:, :, None], words).argmax(axis=-1)
        distinct = jnp.where((original == jnp.arange(words.shape[2]))[..., None], words, PAD)
        trunk = inputs.embeddings, encoding.past, encoding.forks
        noise = (self.dropout, self.make_rng("dropout")) if train else ()
        added = branch_means(self.text, *trunk, distinct, self.score, *noise)
        scores = first + jnp.take_along_axis(added, original, axis=-1)
        return jnp.where(words[..., 0] == PAD, -jnp.inf, scores)
