"""Gives a phase dialogs whose history holds the model's own answers, as it does in real use."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from hast_jax.core import hosts
from hast_jax.core.console import say
from hast_jax.core.files import read_json, write_json
from hast_jax.data.split import Split
from hast_jax.evaluation.predictor import predictor_of
from hast_jax.models.network import Network, Params
from hast_jax.recipes.settings import PHASES, Settings
from hast_jax.runs.run_folder import RunFolder
from hast_jax.training.phases import Phase

DIALOGS_AT_ONCE = 8192  # Only so many dialogs' options and scores are in memory.


def save_own_answers(
    run: RunFolder, settings: Settings, phase: Phase, model: Network, params: Params, rerank: bool
) -> None:
    """Has the model answer a share of the dialogs. A resumed phase needs the same answers."""
    rng = np.random.default_rng([settings.seed, PHASES.index(phase.name)])
    count = max(round(phase.settings.own_history * len(phase.split)), 1)
    drawn = np.sort(rng.choice(len(phase.split), count, replace=False))
    say(f"Phase {phase.name}: the model answers {count:,} of its training dialogs first.")
    split = phase.split.subset(drawn)
    scoring = predictor_of(model, split, settings.eval_batch_size).scoring(params, rerank, top=0)
    choices = []
    for start in range(0, count, DIALOGS_AT_ONCE):
        part = split.subset(slice(start, start + DIALOGS_AT_ONCE))
        stages = settings.task.own_history_scores([part], lambda splits: scoring(splits[0]))
        choices += stages[-1].argmax(axis=-1).tolist()
    if hosts.is_lead():
        saved = {"dialogs": drawn.tolist(), "choices": choices}
        write_json(run.own_answers_file(phase.name), saved, indent=None)
    hosts.wait_for_all()


def with_own_answers(run: RunFolder, phase: Phase) -> Phase:
    """The options and the true answers stay as they are. Only the history changes."""
    saved = read_json(run.own_answers_file(phase.name))
    dialogs = _Answered(phase.split, dict(zip(saved["dialogs"], saved["choices"], strict=True)))
    return dataclasses.replace(phase, split=phase.split.variants(range(len(dialogs)), dialogs))


@dataclasses.dataclass(frozen=True)
class _Answered(Sequence[Any]):
    """It reads each dialog on demand, as a split does."""

    split: Split
    choices: dict[int, list[int]]

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, index: Any) -> Any:
        dialog = self.split.dialog(index)
        return dialog.hearing(self.choices[index]) if index in self.choices else dialog
