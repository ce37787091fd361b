"""The TFDS builder for GuessWhat?!'s games."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from hast_jax.core.console import progress, say
from hast_jax.text.words import tokenize_game_question
from hast_jax.tfds_builders.base import vector
from hast_jax.tfds_builders.dialog_builder import DialogBuilder
from hast_jax.tfds_builders.guesswhat_files import ANSWERS, Game, read_games
from hast_jax.tfds_builders.source_folder import GAMES, dialog_files

# One word each, which no question can spell.
ANSWER_WORDS = tuple(f"<{answer.lower()}>" for answer in ANSWERS)


class GuesswhatGames(DialogBuilder):
    """One split of GuessWhat?! (de Vries et al., 2017): its games of any status with a question."""

    VERSION = tfds.core.Version("2.0.0")
    POOLS = ("questions", "answers")
    FEATURES: ClassVar[dict[str, Any]] = {
        "game_id": np.int64,
        "image_id": np.int64,
        "questions": vector(np.int32),
        "answers": vector(np.int32),
        "object_ids": vector(np.int64),
        "categories": vector(np.int32),
        "boxes": vector(np.float32),
        "target": np.int64,
    }

    @classmethod
    def source_files(cls, folder: Path, split: str, source_version: str) -> list[Path]:
        return dialog_files(folder, GAMES, split).paths

    def dialog(self, index: int) -> Game:
        record = self.record(index)
        record |= {key: int(record[key]) for key in ("game_id", "image_id", "target")}
        return Game(**record | {"boxes": record["boxes"].reshape(-1, 8)})

    def _shard_iterators_per_split(self, dl_manager: object) -> dict[str, Any]:
        say(f"Preparing {self.origin.files[0]}")
        source = read_games(*self.origin.paths)

        def sentences(name: str) -> Iterable[list[str]]:
            if name == "answers":
                return ([word] for word in ANSWER_WORDS)
            return map(tokenize_game_question, progress(source.questions, "tokenising questions"))

        self._store_pools({"questions": source.questions, "answers": list(ANSWERS)}, sentences)
        self.metadata.update(
            statuses=np.array(source.statuses),
            unasked=source.unasked,
            candidates=max(len(game.object_ids) for game in source.games),
            labelled=True,
            generated=source.generated,
        )
        identities = (
            f"{game.game_id} {game.image_id} {source.questions[game.questions[0]]}"
            for game in source.games
        )
        return self._store_dialogs(source.games, identities)
