"""What the rest of the library asks of a task."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from hast_jax.core.tallies import Tally
from hast_jax.data.settings import DataSettings
from hast_jax.data.split import Split
from hast_jax.errors import UserError
from hast_jax.models.encoders.base import DialogEncoder
from hast_jax.models.network import Network
from hast_jax.models.part import Scorer
from hast_jax.tasks.probes import Probe


class Task:
    """Ranks count from 1, and come as one array [T, N] for each dialog."""

    data: type[DataSettings]
    network: type[Network]
    encoders: ClassVar[dict[str, type[DialogEncoder]]]
    scorers: ClassVar[dict[str, type[Scorer]]]
    metric: str  # It names the task's main metric.
    gives_answers = False  # Then the model can chat, and its own answers can stand in a history.
    question_types: ClassVar[dict[str, str]]  # The first pattern that matches gives the type.
    question_tags: ClassVar[dict[str, str]] = {}  # A question of any type may match these too.
    wording: ClassVar[dict[str, str]]  # The report takes these phrases.

    def conflicts(self, settings: Any) -> Iterable[str]:
        """Yields the reasons why a config's `Settings` do not suit the task."""
        return ()

    def random_data(self, folder: Path, dialogs: int, words: int) -> str:
        """Returns a `data` override for steps of the real size, and keeps any files in `folder`."""
        return f"generated_dialogs={dialogs}"

    def in_listed_order(self, split: Any, dialogs: Sequence[Any], ranks: np.ndarray) -> np.ndarray:
        """Puts the ranks of the options that models see in the order of the dialogs' file."""
        return ranks

    def metrics(self, dialogs: Sequence[Any], ranks: Any) -> dict[str, Any]:
        raise NotImplementedError

    def tallies(self, true_ranks: Sequence[np.ndarray]) -> dict[str, Tally]:
        """Returns the metrics that follow from the ranks of each dialog's true options."""
        raise NotImplementedError

    def left_out(self, split: Split) -> dict[str, Any]:
        """Returns what the metrics say of the dialogs that are not among them."""
        return {"left_out": split.left_out} if split.left_out else {}

    def submissions(
        self, split: Any, dialogs: Sequence[Any], stages: Sequence[Any]
    ) -> dict[str, Any]:
        """Returns the content of each result file by its name, from the ranks after each stage."""
        raise NotImplementedError

    def predictions(
        self, split: Split, dialogs: Sequence[Any], ranks: np.ndarray, scores: np.ndarray
    ) -> Iterator[dict[str, Any]]:
        """Yields a record with the texts and ids of each scored round."""
        raise NotImplementedError

    def subsets(
        self, split: Split, dialogs: Sequence[Any], files: Sequence[str]
    ) -> dict[str, dict[int, Any]]:
        """Returns each subset's dialogs by their place, with only its rounds left to score."""
        if files:
            raise UserError("--subset chooses among VisDial's rounds. For games, use --dialogs.")
        return {}

    def probes(
        self, split: Split, dialog: Any, scores: np.ndarray, rng: np.random.Generator
    ) -> Iterator[Probe]:
        """Yields the dialog with changed histories. `scores` [T, N] are from the true one."""
        raise NotImplementedError

    def own_history_scores(
        self,
        splits: Sequence[Split],
        score: Callable[[Sequence[Split]], list[np.ndarray]],
        known: list[np.ndarray] | None = None,
    ) -> list[np.ndarray]:
        """Returns the scores after each stage, had the model given the earlier answers itself."""
        raise UserError(
            "--history own is for models that answer questions, which this one does not."
        )

    def self_answered(self, dialog: Any, choices: Sequence[int]) -> Any:
        """Returns the dialog with those options as its answers, if the task `gives_answers`."""
        raise NotImplementedError

    def shown_round(self, split: Split, dialog: Any, t: int) -> tuple[int, list[str]]:
        """Returns how many answers the model knows in round t, and the texts of its options."""
        raise NotImplementedError

    def title(self, split: Split, index: int) -> str:
        """Names a dialog in the report."""
        name = str(split.key(index))
        return name[0].upper() + name[1:]

    def round_ndcgs(self, dialog: Any, ranks: np.ndarray) -> dict[int, float]:
        """Returns the NDCG of each round that has dense labels."""
        return {}

    def object_boxes(self, dialog: Any) -> dict[int, list[float]]:
        """Returns each option's corners from 0 to 1 by its id, if options are in the picture."""
        return {}
