"""From a split's scores to its metrics and submission files."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from hast_jax.core.console import say
from hast_jax.core.ranking import all_ranks
from hast_jax.core.tallies import generated_label
from hast_jax.data.split import Split
from hast_jax.data.trunk_lengths import rounds_past_positions
from hast_jax.evaluation.overlap import Seen, count_shared, shared_images_note
from hast_jax.evaluation.results_folder import ResultsFolder
from hast_jax.tasks.task import Task

RESULT_FILES = (
    "metrics.json",
    "ranks.json",
    "stage_one_ranks.json",
    "guesses.json",
    "predictions.jsonl",
)

_all_ranks = jax.jit(all_ranks)


def _ranks_of(scores: np.ndarray) -> np.ndarray:
    """Rounds that are padding are left out of the work, since one long dialog makes many."""
    ranks, asked = np.zeros(scores.shape, np.int32), ~np.isneginf(scores).all(axis=-1)
    ranks[~asked] = 1 + np.arange(scores.shape[-1])
    ranks[asked] = _all_ranks(scores[asked])
    return ranks


class Scorecard:
    def __init__(self, task: Task, split: Split, seen: Seen, subsets: Sequence[str] = ()) -> None:
        """Each of the `subsets` is `FILE` or `NAME=FILE`, and gets metrics of its own."""
        self._task, self._split = task, split
        self._dialogs = [split.listed_dialog(index) for index in range(len(split))]
        self._subsets = task.subsets(split, self._dialogs, subsets)
        dialogs, images = split.fingerprints(), split.image_fingerprints()
        trained = np.isin(dialogs, seen.trained_dialogs)
        self._held_out = ~(trained | np.isin(images, seen.trained_images))
        caveats = {
            "trained_dialogs": int(trained.sum()),
            "shared_images": count_shared(images, seen.trained_images),
            "picked_on_val": bool(np.isin(dialogs, seen.val_dialogs).any()),
            "rounds_past_positions": rounds_past_positions(split),
        }
        self._caveats = {name: value for name, value in caveats.items() if value}

    def fill(self, scores: Sequence[np.ndarray]) -> tuple[dict[str, Any], list[np.ndarray]]:
        """Returns the last stage's metrics, with stage one's inside, and each stage's ranks."""
        task, split, measure = self._task, self._split, self._task.metrics
        ranks = [task.in_listed_order(split, self._dialogs, _ranks_of(own)) for own in scores]
        metrics = measure(self._dialogs, ranks[-1]) | generated_label(split.generated)
        metrics |= task.left_out(split)
        if len(ranks) > 1:
            metrics["stage_one"] = measure(self._dialogs, ranks[0])
        if self._subsets:
            metrics["subsets"] = {
                name: measure(list(own.values()), ranks[-1][list(own)])
                for name, own in self._subsets.items()
            }
        metrics |= self._caveats
        if self._held_out.any() and not self._held_out.all():
            unseen = list(itertools.compress(self._dialogs, self._held_out))
            metrics["held_out"] = measure(unseen, ranks[-1][self._held_out])
        return metrics, ranks

    def write(
        self, scores: Sequence[np.ndarray], labels: dict[str, Any], folder: ResultsFolder | None
    ) -> dict[str, Any]:
        """Returns the metrics. Only the lead host has a `folder` to write them to."""
        metrics, ranks = self.fill(scores)
        metrics |= labels
        if not folder:
            return metrics
        task, split, dialogs = self._task, self._split, self._dialogs
        listed = task.in_listed_order(split, dialogs, np.array(scores[-1]))
        results = task.submissions(split, dialogs, ranks) | {
            "predictions.jsonl": task.predictions(split, dialogs, ranks[-1], listed),
            "metrics.json": metrics,
        }
        folder.write(results, indent={"metrics.json": 2})
        say(f"Wrote {', '.join(results)} to {folder.path}")
        if skipped := self._split.left_out.get("no_features"):
            say(f"{skipped} dialogs without features are in none of these files.")
        if trained := metrics.get("trained_dialogs"):
            say(
                f"{trained} of {len(self._dialogs)} dialogs were trained on, which inflates scores."
            )
        elif shared := metrics.get("shared_images"):
            say(shared_images_note(shared, labels["split"], bool(self._split.images)))
        if "picked_on_val" in metrics:
            say("The model was picked as the best on these dialogs, so expect less on new ones.")
        return metrics
