"""Our side: `python -m benchmarks.ours PHASE|evaluate CONFIG [OVERRIDE ...]`."""

import itertools
import sys
from collections.abc import Callable

import jax

from benchmarks.worker import for_a_second, serve
from hast_jax.core import parallel, runtime
from hast_jax.data.preparation import prepare_for_training
from hast_jax.data.split import Split, training_splits, training_vocabulary
from hast_jax.evaluation.overlap import Seen
from hast_jax.evaluation.predictor import Predictor
from hast_jax.evaluation.scorecard import Scorecard
from hast_jax.recipes.loading import load_settings
from hast_jax.recipes.registry import build_model
from hast_jax.recipes.settings import Settings
from hast_jax.text.tokenizer import Vocabulary
from hast_jax.training.initialization import initial_params
from hast_jax.training.loop import phase_batches
from hast_jax.training.phases import plan_phases
from hast_jax.training.steps import StepInputs, fresh_state, make_train_step


def load_splits(settings: Settings) -> tuple[Vocabulary, Split, Split]:
    prepared = prepare_for_training(settings.data)
    vocabulary = training_vocabulary(prepared, settings.data)
    train, val = training_splits(prepared, vocabulary, settings.data).values()
    return vocabulary, train, val


def make_work(task: str, settings: Settings) -> Callable[[], int]:
    """A training step on the next batch, or all of val from its records to its metrics."""
    vocabulary, train, val = load_splits(settings)
    model = build_model(settings.model, len(vocabulary), settings.data.games)
    params = initial_params(model, settings, vocabulary, train)
    if task == "evaluate":
        if settings.model.generative:  # It shares nothing between batches, and is slow.
            val = val.subset(slice(settings.batch_size))
        predictor = Predictor(model, val, settings.eval_batch_size)
        scorecard = Scorecard(val, Seen())

        def evaluate() -> int:
            scorecard.fill(predictor.scores(params))
            return len(val)

        return evaluate

    [phase] = (phase for phase in plan_phases(settings, train) if phase.name == task)
    train_step = make_train_step(model, phase.objective, settings.adam_beta2)
    state = parallel.replicate(fresh_state(params))
    batches, steps = phase_batches(settings, model, phase), itertools.count()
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
    work = make_work(task, load_settings(config, overrides))
    compilations: list[float] = []

    def note_compilation(event: str, duration_secs: float, **_: object) -> None:
        if event.endswith("backend_compile_duration"):
            compilations.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(note_compilation)
    serve(work, lambda: {"compilations": len(compilations), "compile_seconds": sum(compilations)})


if __name__ == "__main__":
    main()
