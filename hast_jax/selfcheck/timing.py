"""Times training steps at the papers' size, and estimates the hours of the papers' schedules."""

import itertools
import time
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import jax

from hast_jax import hosts
from hast_jax.console import say
from hast_jax.selfcheck.trials import Trial, Trials
from hast_jax.settings import PHASES

VISDIAL_TRAIN_DIALOGS = 123_287
_PAPERS = {"hacan_hast": ("supervised", "hast"), "synergistic": ("supervised", "joint")}
_CHOICES = {"sentence_layout": ("tree", "dense"), "precision": ("bfloat16", "float32")}
# The dense layout would take a CPU minutes for each step of the papers' batch.
_BATCH_SIZE_ON_CPU = 4
_SECONDS = 1.0


def measure(trials: Trials, compilers: Executor) -> dict[str, Any]:
    """Times each choice of settings on HACAN, and then the papers' phases with the best one."""
    batch = [f"batch_size={_BATCH_SIZE_ON_CPU}"] if jax.default_backend() == "cpu" else []
    hacan = trials.of("hacan_hast", *batch, phase="supervised")
    choices = [
        dict(zip(_CHOICES, own, strict=True)) for own in itertools.product(*_CHOICES.values())
    ]
    say(f"Timing {len(choices)} settings at the papers' size.")
    rates = _rates([hacan.with_model(**choice) for choice in choices], compilers)
    best_rate, best = max(zip(rates, choices, strict=True), key=lambda pair: pair[0])

    say("Timing the papers' other phases.")
    others = [(recipe, phase) for recipe, phases in _PAPERS.items() for phase in phases][1:]
    timed = [trials.of(recipe, *batch, phase=phase).with_model(**best) for recipe, phase in others]
    by_phase = dict(zip(others, _rates(timed, compilers), strict=True))
    by_phase["hacan_hast", "supervised"] = best_rate
    return {
        "batch_size": hacan.settings.batch_size,
        "settings": [
            choice | {"dialogs_per_second": rate}
            for choice, rate in zip(choices, rates, strict=True)
        ],
        "best": best,
        "schedules": {recipe: _schedule(trials.of(recipe), recipe, by_phase) for recipe in _PAPERS},
    }


def _schedule(trial: Trial, recipe: str, by_phase: dict[tuple[str, str], float]) -> dict[str, Any]:
    rates = {phase: by_phase[recipe, phase] for phase in PHASES if (recipe, phase) in by_phase}
    seconds = sum(
        getattr(trial.settings, phase).epochs * VISDIAL_TRAIN_DIALOGS / rate
        for phase, rate in rates.items()
    )
    return {"dialogs_per_second": rates, "estimated_hours": seconds / 3600}


def _rates(trials: list[Trial], compilers: Executor) -> list[float]:
    """Compiles all steps before it times any, so that the timing has the machine to itself."""
    calls = [(trial, trial.first_arguments()) for trial in trials]
    compiling = [compilers.submit(trial.step.lower(*own).compile) for trial, own in calls]
    for compilation in compiling:
        compilation.result()
    return [trial.settings.batch_size / _seconds(trial.step, *own) for trial, own in calls]


def _seconds(step: Callable[..., Any], state: Any, *arguments: Any) -> float:
    def run(count: int) -> int:
        """Returns the microseconds of a step on the slowest host, so that all hosts agree."""
        nonlocal state
        start = time.perf_counter()
        for _ in range(count):
            state, _ = step(state, *arguments)
        jax.block_until_ready(state)
        return hosts.highest([round(1e6 * (time.perf_counter() - start) / count)])[0]

    run(1)
    return run(max(round(_SECONDS * 1e6 / run(1)), 1)) / 1e6
