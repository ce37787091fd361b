"""From a split's scores to its metrics and submission files."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hast_jax.console import say
from hast_jax.data.split import Split
from hast_jax.evaluation.metrics import dialog_metrics, generated_label
from hast_jax.evaluation.ranking import all_ranks
from hast_jax.evaluation.submissions import write_submission
from hast_jax.files import write_json

_all_ranks = jax.jit(all_ranks)


class Scorecard:
    def __init__(self, split: Split, trained_dialogs: np.ndarray) -> None:
        self._dialogs = [split.dialog(index) for index in range(len(split))]
        self._unseen = ~np.isin(split.fingerprints(), trained_dialogs)
        self._generated = split.generated

    def fill(self, scores: Sequence[np.ndarray]) -> tuple[dict[str, Any], list[np.ndarray]]:
        """The metrics of the last stage, with stage one's inside, and each stage's ranks."""
        ranks = [np.asarray(_all_ranks(stage)) for stage in scores]
        metrics = dialog_metrics(self._dialogs, list(ranks[-1])) | generated_label(self._generated)
        if len(ranks) > 1:
            metrics["stage_one"] = dialog_metrics(self._dialogs, list(ranks[0]))
        if not self._unseen.all():
            metrics["trained_dialogs"] = int(np.sum(~self._unseen))
            if self._unseen.any():
                unseen = list(itertools.compress(self._dialogs, self._unseen))
                metrics["held_out"] = dialog_metrics(unseen, list(ranks[-1][self._unseen]))
        return metrics, ranks

    def write(
        self, scores: Sequence[np.ndarray], labels: dict[str, Any], folder: Path
    ) -> dict[str, Any]:
        metrics, ranks = self.fill(scores)
        metrics |= labels
        write_submission(folder / "ranks.json", self._dialogs, list(ranks[-1]))
        if len(ranks) > 1:
            write_submission(folder / "stage_one_ranks.json", self._dialogs, list(ranks[0]))
        write_json(folder / "metrics.json", metrics)
        say(f"Wrote metrics.json and ranks.json to {folder}")
        if seen := metrics.get("trained_dialogs"):
            say(f"{seen} of {len(self._dialogs)} dialogs were trained on, which inflates scores.")
        return metrics
