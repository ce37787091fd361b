"""The data of GuessWhat?!."""

import collections
import dataclasses
from typing import NamedTuple

import numpy as np

from hast_jax.core.padding import NONE, PAD, Array, stacked
from hast_jax.data.batch import Batch, BatchLayout, Dialogs, Regions
from hast_jax.data.batching import history_rows, joined_pairs, trunk_of
from hast_jax.data.preparation import PreparedSplit
from hast_jax.data.settings import DataSettings, Selection
from hast_jax.data.split import Split
from hast_jax.data.synthetic import games
from hast_jax.data.trunk import Role
from hast_jax.errors import UserError
from hast_jax.text.tokenizer import Tokenizer
from hast_jax.tfds_builders.dialog_builder import DialogBuilder
from hast_jax.tfds_builders.guesswhat import ANSWER_WORDS, GuesswhatGames
from hast_jax.tfds_builders.guesswhat_files import STATUSES
from hast_jax.tfds_builders.source_folder import GAMES


@dataclasses.dataclass(frozen=True, kw_only=True)
class GameData(DataSettings):
    builder, versions, write_generated = GuesswhatGames, (GAMES,), games.write_split
    features_optional = True
    reserved_words = ANSWER_WORDS  # HAST says each of them.

    def select(self, dialogs: DialogBuilder) -> Selection:
        metadata, wanted = dialogs.metadata, self.kept_statuses
        kept = np.isin(metadata["statuses"], wanted)
        if not kept.any():
            raise UserError(
                f"{dialogs.origin.files[0]} has no game with data.statuses={self.statuses}."
            )
        left_out = collections.Counter(metadata["statuses"][~kept].tolist())
        for status, count in metadata["unasked"].items():
            left_out["no_question" if status in wanted else status] += count
        return Selection(kept, dict(sorted(left_out.items())))

    def open_split(self, prepared: PreparedSplit, tokenizer: Tokenizer) -> GameSplit:
        return GameSplit(prepared, tokenizer, self)

    @property
    def kept_statuses(self) -> list[str]:
        return [status.strip() for status in self.statuses.split(",")]

    def __post_init__(self) -> None:
        if not set(self.kept_statuses) <= set(STATUSES):
            raise UserError(
                f"data.statuses lists some of {','.join(STATUSES)}, not {self.statuses}."
            )


class Games(NamedTuple):
    """These are the `extras` of a batch of games."""

    categories: Array  # [B, N]
    boxes: Array  # [B, N, 8]
    answers: Array  # [B, T] Yes, No or N/A, as a place in the next two
    answer_words: Array  # [3, L]
    answer_shares: Array  # [3] in the split


class GameSplit(Split):
    BY_ROUND = "questions", "answers"
    scored_rounds = 1

    def batch(
        self, ids: np.ndarray, regions: Regions | None, layout: BatchLayout, rounds: int
    ) -> Batch:
        played = [self.dialog(index) for index in ids[ids != NONE]]
        heard = slice(-1 if layout.withhold == "history" else 0, None)
        questions = stacked([game.questions[heard] for game in played], (len(ids), rounds))
        answers = stacked([game.answers[heard] for game in played], questions.shape)
        known = np.full_like(answers, NONE) if layout.withhold == "answers" else answers
        words = self.questions[questions], self.answer_words(known)

        categories = stacked([game.categories for game in played], (len(ids), self.candidates))
        shares = self.answer_shares
        return Batch(
            dialogs=_game_dialogs(regions, *words, layout),
            ids=ids,
            options=np.where(categories == NONE, NONE, np.arange(self.candidates))[:, None],
            targets=stacked([game.targets for game in played], (len(ids), 1)),
            extras=Games(
                categories=categories.clip(0),
                boxes=stacked([game.boxes for game in played], (*categories.shape, 8), fill=0.0),
                answers=answers.clip(0),
                answer_words=self.answer_words(np.arange(len(shares))),
                answer_shares=shares,
            ),
        )


def _game_dialogs(
    regions: Regions | None, questions: np.ndarray, answers: np.ndarray, layout: BatchLayout
) -> Dialogs:
    """The start id stands in for the caption, which makes its row a learned one."""
    packer, pairs, asked = layout.packer, joined_pairs(questions, answers), questions[..., 0] != PAD
    captions = np.full((len(pairs), 1), packer.tokenizer.start)
    history = packer.pack(history_rows(captions, pairs[:, :-1] * asked[:, 1:, None]))
    transcript = packer.pack_growing(pairs) if layout.transcript else None
    # A round's output comes from its answer, so the end id stands in for a withheld one.
    heard = answers.copy()
    heard[asked & (answers[..., 0] == PAD), 0] = packer.tokenizer.end
    trunk = trunk_of(regions, captions[:, :0], questions, heard, layout, Role.ANSWER)
    return Dialogs(regions, packer.pack(pairs), history, asked, transcript, trunk)
