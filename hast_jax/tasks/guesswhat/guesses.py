"""Writes and reads files of guesses."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from hast_jax.core.tallies import Runs, Tally
from hast_jax.errors import UserError, error_context
from hast_jax.tfds_builders.guesswhat_files import Game, read_games
from hast_jax.tfds_builders.records import records_of, whole_number


def guess_records(games: Sequence[Game], ranks: Iterable[np.ndarray]) -> list[dict[str, int]]:
    return [
        {
            "game_id": game.game_id,
            "guess": int(game.object_ids[rows[0].argmin()]),
            "object_id": int(game.object_ids[game.target]),
        }
        for game, rows in zip(games, ranks, strict=True)
    ]


def _read_errors(path: Path, games: Sequence[Game]) -> dict[int, bool]:
    """Tells for each game id of a file of guesses whether its guess is wrong."""
    by_id, wrong = {game.game_id: game for game in games}, {}
    for place, record in records_of(path, '"game_id" and "guess"'):
        with error_context(place):
            game_id, guess = whole_number(record, "game_id"), whole_number(record, "guess")
            if game_id not in by_id or guess not in by_id[game_id].object_ids:
                raise UserError(f"there is no game {game_id} with an object {guess}.")
            if game_id in wrong:
                raise UserError(f"game {game_id} is guessed twice.")
            wrong[game_id] = guess != by_id[game_id].object_ids[by_id[game_id].target]
    return wrong


def game_runs(path: Path, _: Path | None, paths: list[Path]) -> tuple[Runs, bool]:
    """Returns the tallies of each file of guesses, and whether the games are generated."""
    source = read_games(path)
    errors = [_read_errors(own, source.games) for own in paths]
    for own, wrong in zip(paths, errors, strict=True):
        if wrong.keys() != errors[0].keys():
            raise UserError(f"{paths[0]} and {own} hold guesses for different games.")
    return [
        {"error": Tally.of([own[id_]] for id_ in sorted(own))} for own in errors
    ], source.generated
