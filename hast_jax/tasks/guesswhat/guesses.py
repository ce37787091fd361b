"""GuessWhat?!'s error rate and guesses, from ranks."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hast_jax.errors import UserError
from hast_jax.tfds_builders.guesswhat_files import Game
from hast_jax.tfds_builders.records import located, records_of, whole_number


def game_metrics(games: Sequence[Game], ranks: Sequence[np.ndarray]) -> dict[str, Any]:
    """`ranks` has each game's [1, N], from 1."""
    wrong = [rows[0, game.target] != 1 for game, rows in zip(games, ranks, strict=True)]
    return {"error": float(np.mean(wrong)), "games": len(games)}


def guess_records(games: Sequence[Game], ranks: Iterable[np.ndarray]) -> list[dict[str, int]]:
    return [
        {
            "game_id": game.game_id,
            "guess": int(game.object_ids[rows[0].argmin()]),
            "object_id": int(game.object_ids[game.target]),
        }
        for game, rows in zip(games, ranks, strict=True)
    ]


def read_errors(path: Path, games: Sequence[Game]) -> dict[int, bool]:
    """Whether each guess of such a file is wrong, by game id."""
    by_id, wrong = {game.game_id: game for game in games}, {}
    for place, record in records_of(path, '"game_id" and "guess"'):
        with located(place):
            game_id, guess = whole_number(record, "game_id"), whole_number(record, "guess")
            if game_id not in by_id or guess not in by_id[game_id].object_ids:
                raise UserError(f"there is no game {game_id} with an object {guess}.")
            if game_id in wrong:
                raise UserError(f"game {game_id} is guessed twice.")
            wrong[game_id] = guess != by_id[game_id].object_ids[by_id[game_id].target]
    return wrong
