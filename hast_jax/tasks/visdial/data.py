"""VisDial's data."""

import dataclasses

import numpy as np

from hast_jax.core.padding import NONE, PAD
from hast_jax.data.preparation import PreparedSplit
from hast_jax.data.settings import DataSettings
from hast_jax.data.split import Split
from hast_jax.data.synthetic import scenes
from hast_jax.tasks.visdial.batching import visdial_batch
from hast_jax.tasks.visdial.option_order import fixed_order, reordered
from hast_jax.tasks.visdial.self_answered import SelfAnswered
from hast_jax.text.tokenizer import Tokenizer
from hast_jax.tfds_builders.dialogs import Dialog
from hast_jax.tfds_builders.source_folder import VERSIONS
from hast_jax.tfds_builders.visdial import VisdialDialogs


@dataclasses.dataclass(frozen=True, kw_only=True)
class VisdialData(DataSettings):
    builder, versions, write_generated = VisdialDialogs, VERSIONS, scenes.write_split

    def open_split(self, prepared: PreparedSplit, tokenizer: Tokenizer) -> VisdialSplit:
        return VisdialSplit(prepared, tokenizer, self)


class VisdialSplit(Split):
    BY_ROUND = "questions", "answers", "options", "targets"
    batch = visdial_batch

    def __init__(
        self, prepared: PreparedSplit, tokenizer: Tokenizer, settings: DataSettings
    ) -> None:
        super().__init__(prepared, tokenizer, settings)
        self.own_lists: bool = self._dialogs.metadata.get("own_lists", self.origin.version == "own")

    def _ordered(self, listed: Dialog) -> Dialog:
        return reordered(listed, fixed_order(listed, self.answer_hashes))

    def token_counts(self, pool: str) -> np.ndarray:
        """An answer of the model's own may get a mark, which takes one more token."""
        counts = super().token_counts(pool)
        if pool != "answers" or not self._variants:
            return counts
        own = np.array([isinstance(dialog, SelfAnswered) for dialog in self._variants])
        return counts + (own[:, None] & (counts > 0))

    def captions(self, indices: np.ndarray) -> np.ndarray:
        return self._tables["captions"][np.where(indices == NONE, NONE, self._records[indices])]

    def caption_text(self, index: int) -> str:
        return self._dialogs.metadata["captions"][self._records[index]]

    def training_answers(self) -> list[tuple[str, list[int]]]:
        """Returns the true answers, most frequent first, and once each if their ids are alike."""
        shares = self.answer_shares
        by_use = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        _, first = np.unique(self.answer_row[by_use], return_index=True)
        answers = by_use[np.sort(first)]
        return [
            (self.answer_texts[answer].strip(), [word for word in words if word != PAD])
            for answer, words in zip(answers, self.answer_words(answers).tolist(), strict=True)
        ]
