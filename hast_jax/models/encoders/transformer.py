"""A pretrained transformer reads all rounds of a dialog in one pass over its trunk."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from hast_jax.core.keys import wired
from hast_jax.core.padding import PAD
from hast_jax.data.batch import Dialogs, EncoderInputs
from hast_jax.data.trunk import Role, Trunk
from hast_jax.models.encoders.base import DialogEncoder, Encoding
from hast_jax.models.layers.arithmetic import exact_einsum
from hast_jax.models.layers.regions import unit_features
from hast_jax.models.transformer.bert import Tokens
from hast_jax.models.transformer.branches import Forks, tampered_means
from hast_jax.models.transformer.layers import Projections, Sight
from hast_jax.models.transformer.shortcuts import (
    WORDING_WIDTH,
    Shortcuts,
    Sources,
    Words,
    word_directions,
)
from hast_jax.models.transformer.trunk_weights import output_shares, trunk_attention, trunk_mask
from hast_jax.pretrained.weights import Params


class _Read(NamedTuple):
    """What it takes to read on from a trunk. The two pasts are None before the trunk is read."""

    weights: Params
    shortcuts: Params | None
    past: Projections | None = None
    sources: Sources | None = None


class Cache(NamedTuple):
    trunk: Trunk
    read: _Read
    means: jax.Array  # [B, T, ...] over the tokens that make each round's output


def _identity(key: jax.Array, shape: tuple[int, int], dtype: Any = jnp.float32) -> jax.Array:
    return jnp.eye(*shape, dtype=dtype)


class TransformerEncoder(DialogEncoder):
    needs_pretrained: ClassVar[bool] = True
    reranker_name: ClassVar[str] = "branches"
    text: Any = wired()  # It is a PretrainedText.

    @property
    def _width(self) -> int:
        return self.text.bert.architecture.width

    @property
    def context_size(self) -> int:
        return 2 * self._width

    def setup(self) -> None:
        dense = self.arithmetic.dense
        # Features have unit length, so this makes them about as long as a word's embedding.
        self.features = dense(self._width, kernel_init=nn.initializers.normal(0.03))
        self.boxes = dense(self._width, kernel_init=nn.initializers.zeros, use_bias=False)
        self.norm = nn.LayerNorm()
        self._setup_output()

    def _setup_output(self) -> None:
        # A question starts out as the published model has it, near the answers on its topic.
        self.output = self.arithmetic.dense(self._width, kernel_init=_identity)
        self.shortcut_weights: Params | None = self.param("shortcuts", self._new_shortcuts)

    def __call__(self, inputs: EncoderInputs, train: bool = False) -> Encoding:
        (trunk, read, _), context = self.cache(inputs, train)
        assert read.past is not None
        return Encoding.of(context)._replace(
            attention=trunk_attention(inputs.dialogs, trunk, read.past),
            forks=Forks.of(trunk, trunk.forks[:, 0, :, 0]),
            past=read.past._replace(queries=None),
        )

    def cache(self, inputs: EncoderInputs, train: bool = False) -> tuple[Cache, jax.Array]:
        trunk: Trunk = jax.tree.map(jnp.asarray, inputs.dialogs.trunk)
        states, read = self._read(
            _Read(inputs.embeddings, self.shortcut_weights),
            Tokens(trunk.ids, trunk.positions, trunk.roles),
            Sight(trunk_mask(trunk)),
            added=self._regions(inputs.dialogs, trunk),
            dropout=self.dropout * train,
            key=self.make_rng("dropout") if train else None,
        )
        means = exact_einsum("bts,bsd->btd", output_shares(trunk), states)
        return Cache(trunk, read, means), self._output(means)

    def roll_out(self, cache: Cache, answers: jax.Array) -> jax.Array:
        """Runs only the turns from each changed answer on, against the cached earlier ones."""

        def read_on(read: _Read, tokens: Tokens, sight: Sight) -> jax.Array:
            return self._read(read, tokens, sight)[0]

        return self._output(tampered_means(read_on, *cache, answers, self.arithmetic.wide))

    @nn.nowrap
    def _read(
        self, read: _Read, tokens: Tokens, sight: Sight, **options: Any
    ) -> tuple[jax.Array, _Read]:
        """Returns each token's hidden state, and beside it what its shortcuts give."""
        hidden, past = self.text.run(read.weights, tokens, sight, read.past, **options)
        if read.shortcuts is None:
            return hidden, read._replace(past=past)
        frame = jnp.array([PAD, self.text.tokenizer.start, self.text.tokenizer.end])
        words = Words(
            directions=word_directions(read.weights["words"], tokens.ids),
            is_word=~jnp.isin(tokens.ids, frame),
            in_answer=jnp.equal(tokens.roles, Role.ANSWER),
        )
        shortcuts: Any = Shortcuts(self.arithmetic, parent=None)
        taken, sources = shortcuts.apply(
            {"params": read.shortcuts}, hidden, words, sight, read.sources
        )
        return jnp.concatenate([hidden, taken], axis=-1), read._replace(past=past, sources=sources)

    @nn.nowrap
    def _new_shortcuts(self, key: jax.Array) -> Params:
        """The shortcuts are no submodule, since rollouts run them inside a loop."""
        one, seen = jnp.zeros((1, 1, self._width)), jnp.ones((1, 1), bool)
        shortcuts = Shortcuts(self.arithmetic, parent=None)
        return shortcuts.init(key, one, Words(one, seen, seen), Sight(seen[None]), None)["params"]

    def _output(self, means: jax.Array) -> jax.Array:
        hidden, wording, pointed = jnp.split(means, [self._width, self._width + WORDING_WIDTH], -1)
        meaning = self.output(jnp.concatenate([self.norm(hidden), wording], axis=-1))
        return jnp.concatenate([meaning * self._width**-0.5, pointed], axis=-1)

    def _regions(self, dialogs: Dialogs, trunk: Trunk) -> jax.Array | float:
        """Returns what each slot of the trunk gets of the image. Regions fill the first slots."""
        if dialogs.regions is None:
            return 0.0
        slots, features = trunk.ids.shape[1], unit_features(dialogs.regions)
        corners = jnp.asarray(dialogs.regions.boxes)
        areas = jnp.prod(corners[..., 2:] - corners[..., :2], axis=-1, keepdims=True)
        vectors = self.features(features) + self.boxes(jnp.concatenate([corners, areas], axis=-1))
        vectors = jnp.pad(vectors, [(0, 0), (0, slots), (0, 0)])[:, :slots]
        return vectors * (trunk.roles == Role.REGION)[..., None]
