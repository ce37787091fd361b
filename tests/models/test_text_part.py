"""Another text encoder serves the shipped encoders, scorer, re-ranker and HAST unchanged."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

import hast_jax
from hast_jax.core.keys import flatten
from hast_jax.core.padding import pad_rows
from hast_jax.data.batch import Sentences
from hast_jax.models.text.base import Reader, ReaderState, Reading, TextEncoder
from hast_jax.runs.trained_run import TrainedRun
from tests.command_line import FITTING, training


class Padded(Sentences):
    words: np.ndarray

    def tokens(self):
        return jnp.asarray(self.words)

    def sizes(self):
        return len(self.words)

    def padded(self, sizes):
        return Padded(pad_rows(self.words, sizes) if self.words.ndim == 2 else self.words)


class Sums(Reading):
    def __init__(self, sentences, sums):
        self.sentences, self.sums = sentences, sums

    def after(self, words):
        total = jnp.take_along_axis(self.sums, jnp.maximum(words - 1, 0)[..., None, None], -2)[
            ..., 0, :
        ]
        return (ReaderState(jnp.tanh(total), total),)

    def each_word(self, function=jnp.asarray, rounds_first=False):
        return function(jnp.tanh(self.sums.swapaxes(0, 1) if rounds_first else self.sums))


class BagReader(Reader):
    size: int

    def setup(self):
        self.project = nn.Dense(self.size)

    def __call__(self, sentences, embeddings, train=False):
        return Sums(sentences, self._words(sentences.tokens(), embeddings).cumsum(-2))

    def extend(self, states, tokens, embeddings):
        total = states[0].memory + self._words(tokens, embeddings).sum(-2)
        return (ReaderState(jnp.tanh(total), total),)

    def _words(self, tokens, embeddings):
        return self.project(jnp.asarray(embeddings)[tokens]) * (tokens > 0)[..., None]


class BagOfWords(TextEncoder):
    def reader(self, size, layers, dropout=0, name=None):
        return BagReader(size, name=name)

    def pack(self, words):
        return Padded(words)

    def pack_answers(self, words, most):
        return Padded(words)


def test_a_bag_of_words_learns_in_place_of_the_lstm(cli, source_dir, tmp_path):
    recipe = (
        f"model.text={__name__}:BagOfWords",
        "model.candidate_pooling=last_state",
        "joint.epochs=1",
        "model.embedding_size=16",
    )
    cli.result(*training(tmp_path, source_dir, *FITTING, *recipe, config="hacan_synergistic"))
    metrics = hast_jax.evaluate(tmp_path, split="train", phase="hast", checkpoint="latest")
    assert metrics["stage_one"]["mrr"] > 0.8
    assert not [name for name in flatten(TrainedRun.load(tmp_path).params) if "recurrent" in name]
