"""GuessWhat?!'s error rate and guesses, from ranks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hast_jax.files import write_json
from hast_jax.tfds_builders.guesswhat_files import Game


def game_metrics(games: Sequence[Game], ranks: Sequence[np.ndarray]) -> dict[str, Any]:
    """`ranks` has each game's [1, N], from 1."""
    wrong = [rows[0, game.target] != 1 for game, rows in zip(games, ranks, strict=True)]
    return {"error": float(np.mean(wrong)), "games": len(games)}


def write_guesses(path: Any, games: Sequence[Game], ranks: Sequence[np.ndarray]) -> None:
    records = [
        {
            "game_id": game.game_id,
            "guess": int(game.object_ids[rows[0].argmin()]),
            "object_id": int(game.object_ids[game.target]),
        }
        for game, rows in zip(games, ranks, strict=True)
    ]
    write_json(path, records, indent=None)
