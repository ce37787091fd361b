"""Writes and reads files of guesses."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hast_jax.core.console import say
from hast_jax.core.problems import Problems
from hast_jax.core.tallies import Runs, Tally, generated_label
from hast_jax.errors import UserError
from hast_jax.tasks.guesswhat.categories import category_name
from hast_jax.tfds_builders.guesswhat_files import Game, read_games
from hast_jax.tfds_builders.records import records_of, whole_number

if TYPE_CHECKING:  # `compare` reads guesses without JAX.
    from hast_jax.data.split import Split


def guess_records(games: Sequence[Game], ranks: Iterable[np.ndarray]) -> list[dict[str, int]]:
    return [
        {
            "game_id": game.game_id,
            "guess": int(game.object_ids[rows[0].argmin()]),
            "object_id": int(game.object_ids[game.target]),
        }
        for game, rows in zip(games, ranks, strict=True)
    ]


def game_predictions(
    split: Split, dialogs: Sequence[Game], ranks: np.ndarray, scores: np.ndarray
) -> Iterator[dict[str, Any]]:
    for game, guess, own, its_scores in zip(
        dialogs, guess_records(dialogs, ranks), ranks[:, 0], scores[:, 0], strict=True
    ):
        pairs = zip(game.questions, game.answers, strict=True)
        objects = [
            {
                "object_id": int(game.object_ids[place]),
                "category": category_name(game.categories[place]),
                "score": round(float(its_scores[place]), 4),
            }
            for place in np.argsort(own[: len(game.object_ids)])
        ]
        yield guess | {
            "image_id": game.image_id,
            "dialog": [
                {"question": split.question_texts[question], "answer": split.answer_texts[answer]}
                for question, answer in pairs
            ],
            "rank": int(own[game.target]),
            "objects": objects,
        }


def _read_errors(path: Path, games: Sequence[Game]) -> tuple[dict[int, bool], int]:
    """Tells for each game id whether its guess is wrong, and counts the records of other games."""
    by_id, wrong, others = {game.game_id: game for game in games}, {}, 0
    records = records_of(path, '"game_id" and "guess"')
    with Problems(path) as problems:
        for place, record in records:
            with problems.at(place):
                game_id, guess = whole_number(record, "game_id"), whole_number(record, "guess")
                if not (game := by_id.get(game_id)):
                    others += 1
                elif guess not in game.object_ids:
                    raise UserError(f"game {game_id} has no object {guess}.")
                elif game_id in wrong:
                    raise UserError(f"game {game_id} is guessed twice.")
                else:
                    wrong[game_id] = guess != game.object_ids[game.target]
    return wrong, others


def game_runs(path: Path, _: Path | None, paths: list[Path]) -> tuple[Runs, dict[str, Any]]:
    """Returns each file's tallies on the games that all of them guess, and notes on those."""
    source = read_games(path)
    errors, others = zip(*(_read_errors(own, source.games) for own in paths), strict=True)
    common = sorted(set.intersection(*map(set, errors)))
    if not common:
        raise UserError(f"{path} and the files of guesses have no game in common.")
    notes: dict[str, Any] = generated_label(source.generated)
    if passed_over := sum(others) + sum(len(own) - len(common) for own in errors):
        say(f"Passed over {passed_over:,} guesses, for games that not every file has.")
        notes["guesses_passed_over"] = passed_over
    return [{"error": Tally.of([own[game_id]] for game_id in common)} for own in errors], notes
