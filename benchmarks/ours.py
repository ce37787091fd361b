"""Our side: `python -m benchmarks.ours PHASE|evaluate CONFIG [OVERRIDE ...]`."""

import itertools
import sys
from collections.abc import Callable

import jax

import hast_jax
from benchmarks.worker import for_a_second, serve
from hast_jax.core import parallel, runtime
from hast_jax.evaluation.overlap import Seen
from hast_jax.evaluation.predictor import Predictor
from hast_jax.evaluation.scorecard import Scorecard
from hast_jax.training.steps import StepInputs, fresh_state, make_train_step


def make_work(task: str, config: str, overrides: list[str]) -> Callable[[], int]:
    """Returns a training step on the next batch, or an evaluation of all of val."""
    experiment = hast_jax.Experiment(config, "" if task == "evaluate" else task, overrides)
    settings, model, phase, val = (
        experiment.settings,
        experiment.model,
        experiment.phase,
        experiment.val,
    )
    params = experiment.initial_params()
    if task == "evaluate":
        if model.scorer.generative:  # It shares nothing between batches, and is slow.
            val = val.subset(slice(settings.batch_size))
        predictor = Predictor(model, val, settings.eval_batch_size)
        scorecard = Scorecard(settings.task, val, Seen())

        def evaluate() -> int:
            scorecard.fill(predictor.scores(params))
            return len(val)

        return evaluate

    train_step = make_train_step(model, phase.objective, phase.optimizer)
    state = parallel.replicate(fresh_state(params, phase.optimizer))
    batches, steps = phase.batches(settings, model), itertools.count()
    means, on_cpu = None, jax.default_backend() == "cpu"

    def step() -> int:
        nonlocal state, means
        dialogs, batch = next(batches)
        inputs = StepInputs.of(0, next(steps), 1e-3)
        # Waiting for the step before lets the host prepare this one meanwhile, as `train` does.
        before, (state, means) = means, train_step(state, inputs, batch)
        jax.block_until_ready(means if on_cpu else before)
        return len(dialogs)

    return step if on_cpu else for_a_second(step, lambda: jax.block_until_ready(state))


def main() -> None:
    task, config, *overrides = sys.argv[1:]
    runtime.configure()
    jax.config.update("jax_enable_compilation_cache", False)
    work = make_work(task, config, overrides)
    compilations: list[float] = []

    def note_compilation(event: str, duration_secs: float, **_: object) -> None:
        if event.endswith("backend_compile_duration"):
            compilations.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(note_compilation)
    serve(work, lambda: {"compilations": len(compilations), "compile_seconds": sum(compilations)})


if __name__ == "__main__":
    main()
