"""Times training steps at the papers' size, and estimates the hours of the papers' schedules."""

import collections
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax

from hast_jax.core import hosts
from hast_jax.core.console import say
from hast_jax.selfcheck.compilers import Compilers
from hast_jax.selfcheck.trials import Trial, Trials
from hast_jax.training import memory
from hast_jax.training.phases import Phase

VISDIAL_TRAIN_DIALOGS = 123_287
_PHASES = (
    *(("hacan_hast", "supervised"), ("hacan_hast", "hast")),
    *(("synergistic", "supervised"), ("synergistic", "joint")),
)
_CHOICES = {"sentence_layout": ("tree", "dense"), "precision": ("bfloat16", "float32")}
# The dense layout would take a CPU minutes for each step of the papers' batch.
_BATCH_SIZE_ON_CPU = 4
_SECONDS = 1.0


Rates = Callable[[], list[float]]


def start_timing(trials: Trials, compilers: Compilers) -> Callable[[], dict[str, Any]]:
    """Starts to compile, and returns a function that measures.

    That times each choice of settings on HACAN, and then the papers' phases with the best one.
    """
    batch = [f"batch_size={_BATCH_SIZE_ON_CPU}"] if jax.default_backend() == "cpu" else []
    phases = [trials.of(recipe, *batch, phase=phase) for recipe, phase in _PHASES]
    hacan, *others = phases
    choices = [
        dict(zip(_CHOICES, own, strict=True)) for own in itertools.product(*_CHOICES.values())
    ]
    time_choices = _start([hacan.with_model(**choice) for choice in choices], compilers)

    def start_others(choice: dict[str, str]) -> Rates:
        return _start([trial.with_model(**choice) for trial in others], compilers)

    # The defaults are likely to win, so the other phases compile with them meanwhile.
    text: Any = hacan.model.text
    default = {
        "sentence_layout": "dense" if text.dense else "tree",
        "precision": "bfloat16" if text.arithmetic.bfloat16 else "float32",
    }
    time_others = start_others(default)

    def measure() -> dict[str, Any]:
        say("Timing steps at the papers' size.")
        rates = time_choices()
        best = choices[rates.index(max(rates))]
        with_best = max(rates), *(time_others if best == default else start_others(best))()
        return {
            "batch_size": hacan.settings.batch_size,
            "settings": [
                choice | {"dialogs_per_second": rate}
                for choice, rate in zip(choices, rates, strict=True)
            ],
            "best": best,
            "schedules": _schedules(phases, with_best),
        }

    return measure


def _schedules(phases: list[Trial], rates: Sequence[float]) -> dict[str, Any]:
    by_recipe = collections.defaultdict(list)
    for (recipe, _), trial, rate in zip(_PHASES, phases, rates, strict=True):
        by_recipe[recipe].append((trial.phase, rate))

    def schedule(timed: list[tuple[Phase, float]]) -> dict[str, Any]:
        hours = None
        if all(rate for _, rate in timed):
            epochs_over_rates = sum(phase.settings.epochs / rate for phase, rate in timed)
            hours = epochs_over_rates * VISDIAL_TRAIN_DIALOGS / 3600
        by_phase = {phase.name: rate for phase, rate in timed}
        return {"dialogs_per_second": by_phase, "estimated_hours": hours}

    return {recipe: schedule(timed) for recipe, timed in by_recipe.items()}


def _start(trials: list[Trial], compilers: Compilers) -> Rates:
    def start(trial: Trial) -> Callable[[], float]:
        compiling = compilers.start(trial.step.lower(*trial.first_arguments()))

        def rate() -> float:
            """Returns the dialogs a second, or 0 if the step does not fit in memory."""
            needed = memory.needed_bytes(compiling.result)
            if hosts.highest([needed is None or needed > memory.usable_bytes()])[0]:
                return 0.0
            # The state goes to the devices only now, so that one is there at a time.
            return trial.settings.batch_size / _seconds(trial.step, *trial.first_arguments())

        return rate

    started = list(map(start, trials))

    def rates() -> list[float]:
        compilers.wait_for_all()  # The timing must have the machine to itself.
        return [rate() for rate in started]

    return rates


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
