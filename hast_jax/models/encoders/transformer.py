"""A pretrained transformer reads all rounds of a dialog in one pass over its trunk."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.data.batch import Dialogs, EncoderInputs
from hast_jax.data.trunk import Role, Trunk
from hast_jax.models.encoders.base import Attention, DialogEncoder, Encoding
from hast_jax.models.layers.arithmetic import exact_einsum
from hast_jax.models.transformer.bert import Tokens
from hast_jax.models.transformer.branches import Forks, ReadTrunk, tampered_means, visible
from hast_jax.models.transformer.layers import Projections, Sight


class Cache(NamedTuple):
    trunk: Trunk
    read: ReadTrunk
    means: jax.Array  # [B, T, width] of the hidden states that make each round's output


class TransformerEncoder(DialogEncoder):
    needs_pretrained: ClassVar[bool] = True
    reranker_name: ClassVar[str] = "branches"

    def setup(self) -> None:
        dense, width = self.arithmetic.dense, self._text.bert.architecture.width
        # Features have unit length, so this makes them about as long as a word's embedding.
        self.features = dense(width, kernel_init=nn.initializers.normal(0.03))
        self.boxes = dense(width, kernel_init=nn.initializers.zeros, use_bias=False)
        self.norm, self.output = nn.LayerNorm(), dense(self.hidden_size)

    @property
    def _text(self) -> Any:
        return self.text

    def __call__(self, inputs: EncoderInputs, train: bool = False) -> Encoding:
        cache, context = self.cache(inputs, train)
        trunk, dialogs = cache.trunk, inputs.dialogs
        return Encoding.of(context)._replace(
            attention=_attention(dialogs, trunk, cache.read.past),
            forks=Forks.of(trunk, trunk.forks[:, 0, :, 0]),
            past=cache.read.past._replace(queries=None),
        )

    def cache(self, inputs: EncoderInputs, train: bool = False) -> tuple[Cache, jax.Array]:
        trunk: Trunk = jax.tree.map(jnp.asarray, inputs.dialogs.trunk)
        hidden, past = self._text.run(
            inputs.embeddings,
            Tokens(trunk.ids, trunk.positions, trunk.roles),
            Sight(_trunk_mask(trunk)),
            None,
            self._regions(inputs.dialogs, trunk),
            dropout=self.dropout * train,
            key=self.make_rng("dropout") if train else None,
        )
        means = exact_einsum("bts,bsd->btd", _shares(trunk), hidden)
        return Cache(trunk, ReadTrunk(inputs.embeddings, past), means), self._output(means)

    def roll_out(self, cache: Cache, answers: jax.Array) -> jax.Array:
        """Runs only the turns from each changed answer on, against the cached earlier ones."""
        return self._output(tampered_means(self._text, *cache, answers))

    def _output(self, means: jax.Array) -> jax.Array:
        return self.output(self.norm(means)) * self.hidden_size**-0.5

    def _regions(self, dialogs: Dialogs, trunk: Trunk) -> jax.Array | float:
        """Returns what each slot of the trunk gets of the image. Regions fill the first slots."""
        if dialogs.regions is None:
            return 0.0
        slots, features = trunk.ids.shape[1], jnp.asarray(dialogs.regions.features, jnp.float32)
        features /= jnp.maximum(jnp.linalg.norm(features, axis=-1, keepdims=True), 1e-12)
        corners = jnp.asarray(dialogs.regions.boxes)
        areas = jnp.prod(corners[..., 2:] - corners[..., :2], axis=-1, keepdims=True)
        vectors = self.features(features) + self.boxes(jnp.concatenate([corners, areas], axis=-1))
        vectors = jnp.pad(vectors, [(0, 0), (0, slots), (0, 0)])[:, :slots]
        return vectors * (trunk.roles == Role.REGION)[..., None]


def _trunk_mask(trunk: Trunk) -> jax.Array:
    return visible(trunk.context_ends[:, None], trunk.firsts, trunk.ends, trunk.ids.shape[1])


def _in_round(trunk: Trunk) -> jax.Array:
    """Marks the slots [B, T, S] of each round."""
    return trunk.rounds[:, None] == jnp.arange(trunk.forks.shape[2])[:, None]


def _shares(trunk: Trunk) -> jax.Array:
    """Returns the weights [B, T, S] that average the slots of each round's output."""
    return _normalized(_in_round(trunk) & trunk.read[:, None])


def _normalized(weights: jax.Array) -> jax.Array:
    return weights / jnp.maximum(weights.sum(axis=-1, keepdims=True), 1e-30)


def _attention(dialogs: Dialogs, trunk: Trunk, past: Projections) -> Attention:
    """Returns where the tokens of each round's output look, over all layers and heads.

    Only the report and conversations ask for it, so no other compiled step computes it.
    """

    def of_layer(layer: Projections) -> jax.Array:
        weights = nn.dot_product_attention_weights(
            layer.queries, layer.keys, mask=_trunk_mask(trunk)[:, None], dtype=jnp.float32
        )
        return jnp.einsum("bts,bhsk->btk", _shares(trunk), weights)

    looks = jax.lax.map(of_layer, jax.lax.stop_gradient(past)).sum(axis=0)

    def along(starts: Any, counts: Any, width: int) -> jax.Array:
        places = jnp.arange(width)
        own = jnp.take_along_axis(looks, starts[..., None] + places, axis=-1, mode="clip")
        return _normalized(own * (places < counts[..., None]))

    is_region, regions = trunk.roles == Role.REGION, None
    if dialogs.regions is not None:
        count = dialogs.regions.mask.shape[1]
        regions = along(jnp.zeros(looks.shape[:2], int), is_region.sum(axis=1)[:, None], count)
    caption = trunk.roles[:, None] == Role.CONTEXT
    rows = jnp.concatenate([caption, _in_round(trunk)[:, :-1]], axis=1)
    history = _normalized(jnp.tril(jnp.einsum("btk,brk->btr", looks, rows)))
    starts = jnp.argmax(_in_round(trunk), axis=-1)
    words = along(starts, dialogs.questions.lengths, dialogs.questions.tokens().shape[-1])
    return Attention(regions, history, words)
