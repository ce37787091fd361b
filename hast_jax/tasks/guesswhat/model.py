"""The whole model for GuessWhat?!: an encoder's last output picks an object."""

import functools
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.core.keys import at_least, wired
from hast_jax.core.padding import NONE, Array
from hast_jax.data.batch import Batch, EncoderInputs, Regions
from hast_jax.models.encoders.base import Attention, Encoding
from hast_jax.models.layers.arithmetic import exact_einsum
from hast_jax.models.network import Network
from hast_jax.models.part import Scorer
from hast_jax.tasks.guesswhat.data import Games
from hast_jax.tasks.guesswhat.losses import GameForward
from hast_jax.tfds_builders.guesswhat_files import CATEGORIES


class ObjectScorer(Scorer):
    """A linear map of category and box for HACAN (Section 3.3), and an MLP for the baselines."""

    weights_name: ClassVar[str] = "objects"
    category_size: int = at_least(1, default=256)

    @nn.compact
    def __call__(self, games: Games, linear: bool) -> jax.Array:
        small, dense = (
            nn.initializers.normal(0.1),
            functools.partial(self.arithmetic.dense, self.hidden_size),
        )
        category = nn.Embed(CATEGORIES, self.category_size, embedding_init=small, name="category")
        # One linear layer in two parts, so that the box's 8 numbers are not drowned at the start.
        vectors = dense(name="from_category")(category(games.categories))
        vectors += dense(use_bias=False, kernel_init=small, name="from_box")(games.boxes)
        return vectors if linear else dense(name="output")(nn.relu(vectors))

    @nn.nowrap
    def scores(self, context: jax.Array, objects: jax.Array, options: Array) -> jax.Array:
        scores = exact_einsum("bd,bnd->bn", context / self.temperature, objects)
        return jnp.where(options == NONE, -jnp.inf, scores)


class Guesser(Network):
    forward = GameForward
    scorer: ObjectScorer = wired()

    def __call__(
        self, batch: Batch, answer_vectors: None = None, rerank: bool = False
    ) -> list[jax.Array]:
        inputs, objects = self.inputs(batch)
        return [self.guess(batch, self.run_encoder(inputs), objects)]

    def guess(
        self, batch: Batch, encoding: Encoding, objects: jax.Array, train: bool = False
    ) -> jax.Array:
        """Returns the scores [B, 1, N] after each game's last round."""
        last = jnp.maximum(jnp.sum(batch.dialogs.round_mask, axis=1) - 1, 0)
        context = self.drop(encoding.context[jnp.arange(len(last)), last], deterministic=not train)
        return self.scorer.scores(context, objects, batch.options[:, 0])[:, None]

    def attention(self, batch: Batch) -> Attention:
        return self.run_encoder(self.inputs(batch)[0]).attention

    def inputs(self, batch: Batch) -> tuple[EncoderInputs, jax.Array]:
        """Also returns the objects [B, N, D], which HACAN attends over where it has no image."""
        attends = getattr(self.encoder, "attends_over_objects", False)
        dialogs, objects = batch.dialogs, self.stage_one(batch.extras, linear=attends)
        if dialogs.regions is None and attends:
            dialogs = dialogs._replace(regions=Regions(objects, batch.options[:, 0] != NONE))
        return EncoderInputs(dialogs, self.embeddings), objects
