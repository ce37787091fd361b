"""Gives a phase dialogs whose history holds the model's own answers, as it does in real use."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hast_jax.core.console import say
from hast_jax.data.split import Split
from hast_jax.evaluation.predictor import predictor_of
from hast_jax.models.network import Network, Params
from hast_jax.recipes.settings import PHASES, Settings
from hast_jax.tasks.task import Task
from hast_jax.training.phases import Phase

DIALOGS_AT_ONCE = 2048  # It bounds the memory for scores, and the wait after Ctrl-C.


type Choices = list[tuple[int, list[int]]]  # Each dialog's place comes with its chosen options.


def own_choices(
    settings: Settings, phase: Phase, model: Network, params: Params, rerank: bool
) -> Iterator[Choices]:
    """Has the model answer the phase's share of its dialogs, and yields a block at a time."""
    rng = np.random.default_rng([settings.seed, PHASES.index(phase.name)])
    count = max(round(phase.settings.own_history * len(phase.split)), 1)
    drawn = np.sort(rng.choice(len(phase.split), count, replace=False))
    say(f"Phase {phase.name}: the model answers {count:,} of its training dialogs first.")
    predictor = predictor_of(model, phase.split.subset(drawn), settings.eval_batch_size)
    scoring = predictor.scoring(params, rerank, top=0)
    for block in np.split(drawn, range(DIALOGS_AT_ONCE, count, DIALOGS_AT_ONCE)):
        part = phase.split.subset(block)
        stages = settings.task.own_history_scores([part], lambda splits: scoring(splits[0]))
        yield list(zip(block.tolist(), stages[-1].argmax(axis=-1).tolist(), strict=True))


def with_own_answers(task: Task, phase: Phase, choices: Choices) -> Phase:
    """The options and the true answers stay as they are. Only the history changes."""
    dialogs = _Answered(task, phase.split, dict(choices))
    return dataclasses.replace(phase, split=phase.split.variants(range(len(dialogs)), dialogs))


@dataclasses.dataclass(frozen=True)
class _Answered(Sequence[Any]):
    """It reads each dialog on demand, as a split does."""

    task: Task
    split: Split
    choices: dict[int, list[int]]

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, index: Any) -> Any:
        dialog, own = self.split.dialog(index), self.choices.get(index)
        return dialog if own is None else self.task.self_answered(dialog, own)
