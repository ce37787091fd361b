"""Which of a run's weights are kept for their val scores, and which of them are its model."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from hast_jax.core import hosts
from hast_jax.core.console import say
from hast_jax.errors import UserError
from hast_jax.models.network import Params
from hast_jax.recipes.settings import Settings
from hast_jax.runs.metrics_log import read_log
from hast_jax.runs.migrations import notes_from_format_1
from hast_jax.runs.run_folder import RunFolder

# These are the weights before a fine-tuning, the best for stage one, and the best for all stages.
_VALIDATED_KINDS = ("start", "best_stage_one", "best")
_SELECTION_METRICS = ("mrr", "ndcg", "error")


class Choice(NamedTuple):
    """A checkpoint, with the number of its ranking stages that are used."""

    phase: str
    kind: str
    step: int
    stage: int
    trained_stages: int
    epoch: float | None  # It is unknown for some checkpoints of release 0.1.0.
    val: Mapping[str, float]  # It is empty for a checkpoint that was not picked on val.

    @property
    def labels(self) -> dict[str, Any]:
        epoch = {} if self.epoch is None else {"epoch": self.epoch}
        folder = f"checkpoints/{self.phase}/{self.kind}/{self.step}"
        return {"phase": self.phase, **epoch, "stage": self.stage, "checkpoint": folder}

    def __str__(self) -> str:
        epoch = f", epoch {self.epoch:.3g}" if self.epoch else ""
        when = "before" if self.kind == "start" else "of"
        return f"the weights {when} phase {self.phase}{epoch}, stage {self.stage}"


def choose(run: RunFolder, settings: Settings, phase: str = "", kind: str = "best") -> Choice:
    """By default, returns the phase, epoch and stage that scored best on val.

    A named phase gives its own best or latest epoch, with all the stages that it trains.
    """
    if exported := run.exported():
        if phase not in ("", exported["phase"]) or kind != "best":
            raise UserError(f"{run.path} is an export, which holds only {Choice(**exported)}.")
        return Choice(**exported)
    trained = run.trained_phases()
    if kind not in ("best", "latest"):
        raise UserError(f'The checkpoint must be "best" or "latest", not "{kind}".')
    if not trained:
        raise UserError(f"{run.path} holds no checkpoint yet. Train first.")
    if phase and phase not in trained:
        raise UserError(f"{run.path} has no phase {phase}, only {' and '.join(trained)}.")
    if kind == "best" and not phase and (best := _best_of_run(run, settings, trained)):
        return best
    phase = phase or trained[-1]
    checkpoints = run.checkpoints(phase)
    if kind == "best" and checkpoints.steps("best"):
        return _stages_of(run, settings, phase, "best")[-1]
    if not checkpoints.steps("latest"):
        raise UserError(f"{checkpoints.folder} has no latest checkpoint, only a best one.")
    if kind == "best":
        say(f"Phase {phase} has not been validated yet, so its latest checkpoint is used.")
    step, epoch = checkpoints.step("latest"), checkpoints.notes("latest").get("epoch")
    stages = 1 + settings.reranks(phase)
    return Choice(phase, "latest", step, stages, stages, epoch, {})


def keep_if_best(
    run: RunFolder,
    settings: Settings,
    phase: str,
    step: int,
    epoch: float,
    params: Params,
    stages: Sequence[Mapping[str, Any]],
) -> None:
    """Saves weights whose val metrics after each stage are `stages`, if they may be chosen."""
    val = [{key: own[key] for key in _SELECTION_METRICS if key in own} for own in stages]
    checkpoints, dense = run.checkpoints(phase), phase == "dense"

    def improves(kind: str, stage: int) -> bool:
        if not checkpoints.steps(kind):
            return True
        before = _selection_metric(_stages_of(run, settings, phase, kind)[stage].val, dense)
        # Without a metric to go by, the later weights are kept.
        return _selection_metric(val[stage], dense) > before or before == -math.inf

    if not step:
        checkpoints.save_params("start", step, params, epoch=epoch, val=val)
        return
    for kind, stage in (("best", -1), ("best_stage_one", 0))[: len(val)]:
        if hosts.highest([hosts.is_lead() and improves(kind, stage)])[0]:
            checkpoints.save_params(kind, step, params, epoch=epoch, val=val)


def _selection_metric(val: Mapping[str, float], dense: bool) -> float:
    """Dense labels trade MRR for NDCG, so a run that trains on them is judged by NDCG alone."""
    if dense:
        return val.get("ndcg", -math.inf)
    return -val["error"] if "error" in val else val.get("mrr", -math.inf)


def _best_of_run(run: RunFolder, settings: Settings, trained: list[str]) -> Choice | None:
    def untaught(choice: Choice) -> bool:
        return not (choice.step and getattr(settings, choice.phase).own_history)

    # Val has the true history, so it could favour weights that have never met their own.
    choices = list(_validated(run, settings, trained))
    choices = list(itertools.dropwhile(untaught, choices)) or choices
    choices.reverse()  # Of equal scores, the later phase wins, then trained weights, then stage 2.
    return max(
        choices, key=lambda choice: _selection_metric(choice.val, "dense" in trained), default=None
    )


def _validated(run: RunFolder, settings: Settings, phases: list[str]) -> Iterator[Choice]:
    for phase in phases:
        for kind in _VALIDATED_KINDS:
            if run.checkpoints(phase).steps(kind):
                yield from _stages_of(run, settings, phase, kind)


def _stages_of(run: RunFolder, settings: Settings, phase: str, kind: str) -> list[Choice]:
    checkpoints = run.checkpoints(phase)
    notes = checkpoints.notes(kind)
    if "val" not in notes:
        stages, log = 1 + settings.reranks(phase), read_log(run.path)
        notes = notes_from_format_1(notes["score"], phase, settings.task.metric, stages, log)
    step, epoch, by_stage = checkpoints.step(kind), notes.get("epoch"), notes["val"]
    return [
        Choice(phase, kind, step, stage, len(by_stage), epoch, val)
        for stage, val in enumerate(by_stage, start=1)
    ]
