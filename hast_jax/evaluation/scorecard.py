"""From a split's scores to its metrics and submission files."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath

from hast_jax import hosts
from hast_jax.console import say
from hast_jax.data.split import Split
from hast_jax.evaluation.guesses import game_metrics, write_guesses
from hast_jax.evaluation.metrics import dialog_metrics, generated_label
from hast_jax.evaluation.ranking import all_ranks
from hast_jax.evaluation.submissions import write_submission
from hast_jax.files import write_json

_all_ranks = jax.jit(all_ranks)


class Scorecard:
    def __init__(self, split: Split, trained_dialogs: np.ndarray) -> None:
        self._split = split
        self._dialogs = [split.dialog(index) for index in range(len(split))]
        self._unseen = ~np.isin(split.fingerprints(), trained_dialogs)

    def fill(self, scores: Sequence[np.ndarray]) -> tuple[dict[str, Any], list[np.ndarray]]:
        """The metrics of the last stage, with stage one's inside, and each stage's ranks."""
        split, ranks = self._split, [np.asarray(_all_ranks(stage)) for stage in scores]
        measure: Callable[..., dict[str, Any]] = game_metrics if split.games else dialog_metrics
        metrics = measure(self._dialogs, ranks[-1]) | generated_label(split.generated)
        if split.left_out or split.games:
            metrics["left_out"] = split.left_out
        if len(ranks) > 1:
            metrics["stage_one"] = measure(self._dialogs, ranks[0])
        if not self._unseen.all():
            metrics["trained_dialogs"] = int(np.sum(~self._unseen))
            if self._unseen.any():
                unseen = list(itertools.compress(self._dialogs, self._unseen))
                metrics["held_out"] = measure(unseen, ranks[-1][self._unseen])
        return metrics, ranks

    def write(
        self, scores: Sequence[np.ndarray], labels: dict[str, Any], folder: epath.Path
    ) -> dict[str, Any]:
        metrics, ranks = self.fill(scores)
        metrics |= labels
        if not hosts.is_lead():
            return metrics
        write: Callable[..., None] = write_guesses if self._split.games else write_submission
        name = "guesses.json" if self._split.games else "ranks.json"
        write(folder / name, self._dialogs, ranks[-1])
        if len(ranks) > 1:
            write(folder / f"stage_one_{name}", self._dialogs, ranks[0])
        write_json(folder / "metrics.json", metrics)
        say(f"Wrote metrics.json and {name} to {folder}")
        if skipped := self._split.left_out.get("no_features"):
            say(f"{skipped} dialogs without features are in neither file.")
        if seen := metrics.get("trained_dialogs"):
            say(f"{seen} of {len(self._dialogs)} dialogs were trained on, which inflates scores.")
        return metrics
