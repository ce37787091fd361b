"""The whole model for GuessWhat?!: an encoder's last output picks an object."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.data.batch import Batch, EncoderInputs, Games, Regions
from hast_jax.models.encoders.base import Attention
from hast_jax.models.layers.arithmetic import Dense
from hast_jax.models.network import Network
from hast_jax.models.text.lstm.plan import Array
from hast_jax.recipes.settings import ModelSettings
from hast_jax.tfds_builders.guesswhat_files import CATEGORIES
from hast_jax.tfds_builders.records import NONE


class ObjectEncoder(nn.Module):
    """A linear map of category and box for HACAN (Section 3.3), and an MLP for the baselines."""

    settings: ModelSettings

    @nn.compact
    def __call__(self, games: Games) -> jax.Array:
        size, width = self.settings.hidden_size, self.settings.category_size
        small = nn.initializers.normal(0.1)
        category = nn.Embed(CATEGORIES, width, embedding_init=small, name="category")
        # One linear layer in two parts, so that the box's 8 numbers are not drowned at the start.
        vectors = Dense(size, name="from_category")(category(games.categories))
        vectors += Dense(size, use_bias=False, kernel_init=small, name="from_box")(games.boxes)
        if self.settings.encoder == "hacan":
            return vectors
        return Dense(size, name="output")(nn.relu(vectors))


class Guesser(Network):
    def setup(self) -> None:
        super().setup()
        self.objects = ObjectEncoder(self.settings)

    def __call__(
        self, batch: Batch, answer_vectors: None = None, rerank: bool = False, train: bool = False
    ) -> list[jax.Array]:
        """The scores [B, 1, N] of its one stage."""
        inputs, objects = self.inputs(batch)
        last = jnp.maximum(jnp.sum(batch.dialogs.round_mask, axis=1) - 1, 0)
        context = self.encoder(inputs, train).context[jnp.arange(len(last)), last]
        context = self.drop(context, deterministic=not train)
        return [self.object_scores(context, objects, batch.options[:, 0])[:, None]]

    def attention(self, batch: Batch) -> Attention:
        return self.encoder(self.inputs(batch)[0]).attention

    def inputs(self, batch: Batch) -> tuple[EncoderInputs, jax.Array]:
        """With the objects [B, N, D]. HACAN attends over those where it has no image."""
        assert batch.games is not None
        dialogs, objects = batch.dialogs, self.objects(batch.games)
        if dialogs.regions is None and self.settings.encoder == "hacan":
            dialogs = dialogs._replace(regions=Regions(objects, batch.options[:, 0] != NONE))
        return EncoderInputs(dialogs, self.embeddings), objects

    @nn.nowrap
    def object_scores(self, context: jax.Array, objects: jax.Array, options: Array) -> jax.Array:
        scores = jnp.einsum("bd,bnd->bn", context / self.settings.temperature, objects)
        return jnp.where(options == NONE, -jnp.inf, scores)
