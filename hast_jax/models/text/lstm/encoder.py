"""The LSTM text encoder, and its choice of a plan for each kind of sentence."""

import dataclasses
import functools

import jax
import numpy as np

from hast_jax.core.keys import one_of
from hast_jax.core.padding import PAD
from hast_jax.data.batch import Packer
from hast_jax.data.batching import closed_up
from hast_jax.models.layers.arithmetic import Arithmetic
from hast_jax.models.text.base import Reader, TextEncoder
from hast_jax.models.text.lstm.plan import ROOT, Answers, Plan
from hast_jax.models.text.lstm.prefix_levels import build_levels
from hast_jax.models.text.lstm.prefix_tree import build_tree, chunk_width
from hast_jax.models.text.lstm.reader import LstmReader
from hast_jax.models.text.lstm.sentence_table import build_table


@dataclasses.dataclass(frozen=True, kw_only=True)
class LstmText(TextEncoder):
    sentence_layout: str = one_of("auto", "tree", "dense")

    @functools.cached_property
    def dense(self) -> bool:
        """Tells whether candidates go in tables, as all other sentences of wide steps do."""
        automatic = "dense" if jax.default_backend() == "tpu" else "tree"
        return self.sentence_layout.replace("auto", automatic) == "dense"

    def reader(self, size: int, layers: int, dropout: float = 0, name: str | None = None) -> Reader:
        return LstmReader(self.arithmetic, size, layers, dropout, name=name)

    def for_one_dialog(self) -> Packer:
        # One sentence at a time would leave a table nearly all padding.
        return dataclasses.replace(self, sentence_layout="tree", arithmetic=Arithmetic())

    def pack(self, words: np.ndarray) -> Plan:
        return self._plan(words, chunk_width(words[..., 0].size))

    def pack_growing(self, rows: np.ndarray) -> Plan:
        # All texts are prefixes of the last one, which is read once.
        whole = self._plan(closed_up(rows.reshape(len(rows), 1, -1)), width=len(rows))
        lengths = np.cumsum((rows != PAD).sum(-1), axis=-1)[..., None]
        within = np.arange(whole.paths.shape[-1]) < lengths
        return whole.replace(paths=np.where(within, whole.paths, ROOT))

    def pack_answers(self, words: np.ndarray, most: int) -> Answers:
        plan = self._plan(words, chunk_width(most), many=True)
        return Answers(plan, np.flatnonzero(plan.mask).astype(np.int32))

    def pack_replies(self, words: np.ndarray) -> Plan:
        sentences, in_round = words[..., 0].size, words.shape[2]
        starts = np.arange(sentences) // in_round
        return self._plan(words, chunk_width(sentences), starts, many=in_round > 1)

    def _plan(
        self, words: np.ndarray, width: int, starts: np.ndarray | None = None, many: bool = False
    ) -> Plan:
        """Only `many` sentences for each round share enough to repay a tree in wide steps."""
        if self.dense or (self.arithmetic.wide and not many):
            return build_table(words, starts)
        return (
            build_levels(words, starts)
            if self.arithmetic.wide
            else build_tree(words, width, starts)
        )
