"""The parts and outputs of GuessWhat?!."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from hast_jax.core.tallies import Tally, means
from hast_jax.data.split import Split
from hast_jax.tasks.guesswhat.categories import category_name
from hast_jax.tasks.guesswhat.data import GameData
from hast_jax.tasks.guesswhat.guesses import game_predictions, guess_records
from hast_jax.tasks.guesswhat.hacan import HacanGuesser
from hast_jax.tasks.guesswhat.model import Guesser, ObjectScorer
from hast_jax.tasks.guesswhat.probes import game_probes
from hast_jax.tasks.guesswhat.recurrent import HredGuesser, LstmGuesser
from hast_jax.tasks.guesswhat.transformer import TransformerGuesser
from hast_jax.tasks.task import Task
from hast_jax.tfds_builders.guesswhat_files import Game

# Nearly every question of a game starts like "is it".
_COLOURS = "colou?r|red|blue|green|yellow|white|black|brown|orange|pink|purple|gr[ae]y"
_PLACES = "left|right|top|bottom|middle|cent[er]+|front|back|foreground|near|clos|high|low|behind"


class Guesswhat(Task):
    data, network, metric = GameData, Guesser, "error"
    encoders: ClassVar = {
        "hacan": HacanGuesser,
        "lstm": LstmGuesser,
        "hred": HredGuesser,
        "transformer": TransformerGuesser,
    }
    scorers: ClassVar = {"discriminative": ObjectScorer}
    question_types: ClassVar = {
        "place": rf"\b({_PLACES})",
        "colour": rf"\b({_COLOURS})\b",
        "size": r"\b(big|small|large|tall|wide)",
        "category": r"^(is \w+( object)? )?(an? )?[\w ]{1,15}\W*$",
    }
    wording: ClassVar = {
        "task": "In a game of GuessWhat?!, one player asks yes-or-no questions to find a secret "
        "object in an image, which is the target. The model reads those questions and answers, "
        "which are the history, and ranks the image's objects.",
        "result": "The model's first choice is wrong in {error:.1%} of the games.",
        "metric": "error",
        "short_metric": "error",
        "unit": "games",
        "compared": "games",
        "withheld": "Only the last question and its answer are left.",
        "answers_withheld": "The questions stay, without their answers.",
        "shuffled": "The rounds come in another order.",
        "tampered": "The most frequent other answer replaces one true answer.",
        "later": "Rounds in the game",
        "map": "Each cell puts a wrong answer in one round, and looks at the target in games of "
        "one length.",
        "worst": "",
        "round": "Rounds in the game",
        "question": "Type of last question",
    }

    predictions = staticmethod(game_predictions)
    probes = staticmethod(game_probes)

    def conflicts(self, settings: Any) -> Iterator[str]:
        if settings.model.reranker or settings.dense.epochs:
            yield "A guesser ranks objects, so it has no re-ranker and no dense labels."

    def metrics(self, dialogs: Sequence[Game], ranks: Any) -> dict[str, Any]:
        true_ranks = [rows[0, game.targets] for game, rows in zip(dialogs, ranks, strict=True)]
        return means(self.tallies(true_ranks)) | {"games": len(dialogs)}

    def tallies(self, true_ranks: Sequence[np.ndarray]) -> dict[str, Tally]:
        return {"error": Tally.of(own > 1 for own in true_ranks)}

    def left_out(self, split: Split) -> dict[str, Any]:
        return {"left_out": split.left_out}

    def submissions(
        self, split: Split, dialogs: Sequence[Game], stages: Sequence[Any]
    ) -> dict[str, Any]:
        return {"guesses.json": guess_records(dialogs, stages[-1])}

    def shown_round(self, split: Split, dialog: Game, t: int) -> tuple[int, list[str]]:
        objects = zip(dialog.object_ids, dialog.categories, strict=True)
        return t + 1, [f"{category_name(kind)} (object {number})" for number, kind in objects]

    def title(self, split: Split, index: int) -> str:
        return f"Game {split.dialog(index).game_id}, {split.key(index)}"

    def object_boxes(self, dialog: Game) -> dict[int, list[float]]:
        # A game's boxes run from -1 to 1, and their y points up.
        corners = (1 + dialog.boxes[:, [0, 3, 2, 1]] * [1, -1, 1, -1]) / 2
        return dict(zip(dialog.object_ids.tolist(), corners.tolist(), strict=True))
