"""BERT (Devlin et al., 2019) and RoBERTa (Liu et al., 2019), which differ only in their tables."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hast_jax.core.padding import Array
from hast_jax.data.trunk import Role
from hast_jax.models.layers.arithmetic import Arithmetic, take_rows
from hast_jax.models.transformer.layers import Architecture, Projections, Sight, Transformer
from hast_jax.models.transformer.loading import (
    LayerNames,
    architecture_of,
    load_layers,
    require_shapes,
    shapes_of,
)
from hast_jax.pretrained.published import Published
from hast_jax.pretrained.weights import Params, Weights

BERT_LAYERS = LayerNames(
    layer="encoder.layer.{}",
    projections=("attention.self.query", "attention.self.key", "attention.self.value"),
    attended="attention.output.dense",
    attention_norm="attention.output.LayerNorm",
    widen="intermediate.dense",
    narrow="output.dense",
    mlp_norm="output.LayerNorm",
)


class Tokens(NamedTuple):
    """Each is [B, Q]."""

    ids: Array
    positions: Array
    roles: Array


class Bert(nn.Module):
    architecture: Architecture
    words: int
    positions: int
    arithmetic: Arithmetic = Arithmetic()
    dropout: float = 0.0

    @classmethod
    def of(cls, published: Published, arithmetic: Arithmetic) -> Bert:
        weights = published.weights()
        architecture = architecture_of(weights, _layer_names(weights), published.config)
        sizes = 1 + published.size("vocab_size"), published.positions
        return cls(architecture, *sizes, arithmetic, parent=None)

    @nn.compact
    def __call__(
        self,
        tokens: Tokens,
        sight: Sight,
        past: Projections | None = None,
        added: jax.Array | float = 0.0,
    ) -> tuple[jax.Array, Projections]:
        """Returns the hidden states [B, Q, width]. `added` joins the tokens' embeddings."""

        def rows(name: str, count: int, index: Array) -> jax.Array:
            table = self.param(name, nn.initializers.normal(0.02), (count, self.architecture.width))
            return take_rows(table, jnp.minimum(index, count - 1))

        vectors = rows("words", self.words, tokens.ids) + rows("roles", len(Role), tokens.roles)
        vectors += rows("positions", self.positions, tokens.positions) + added
        vectors = nn.LayerNorm(self.architecture.epsilon, name="norm")(vectors)
        vectors = nn.Dropout(self.dropout, deterministic=False)(vectors)
        parts = self.architecture, self.arithmetic, self.dropout
        return Transformer(*parts, name="transformer")(vectors, past, sight)

    @nn.nowrap
    def shapes(self) -> Params:
        one = np.zeros((1, 1), np.int32)
        return shapes_of(self, Tokens(one, one, one), Sight())


def load_bert(published: Published) -> Params:
    weights, model = published.weights(), Bert.of(published, Arithmetic())
    tables = f"{_prefix(weights)}embeddings"
    words, positions, types = (
        weights.tensor(f"{tables}.{name}_embeddings.weight")
        for name in ("word", "position", "token_type")
    )
    params = {
        "words": np.insert(words, 0, 0, axis=0),  # The tokenizer's ids start at 1.
        "positions": positions[published.first_position :],
        # Answers are BERT's second kind of sentence. RoBERTa has one kind, so all start alike.
        "roles": types[[min(int(role is Role.ANSWER), len(types) - 1) for role in Role]],
        "norm": weights.layer_norm(f"{tables}.LayerNorm"),
        "transformer": load_layers(weights, _layer_names(weights), model.architecture),
    }
    require_shapes(weights, params, model.shapes())
    return params


def _prefix(weights: Weights) -> str:
    """A model that was published with a head has its family's name before each tensor's."""
    starts = ("bert.", "roberta.")
    return next((own for own in starts if f"{own}embeddings.word_embeddings.weight" in weights), "")


def _layer_names(weights: Weights) -> LayerNames:
    return BERT_LAYERS._replace(layer=_prefix(weights) + BERT_LAYERS.layer)
