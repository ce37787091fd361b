"""The training loop."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Generator

import jax
import numpy as np

from hast_jax.core import hosts, parallel
from hast_jax.core.console import progress, say
from hast_jax.core.files import read_json, write_json
from hast_jax.core.keys import flatten
from hast_jax.data.batch import Batch
from hast_jax.data.loader import Batches
from hast_jax.errors import StoppedError, UserError, fitting_in_memory
from hast_jax.evaluation.scorecard import Scorecard
from hast_jax.evaluation.split_scorer import SplitScorer
from hast_jax.models.network import Network, Params
from hast_jax.recipes.settings import Settings
from hast_jax.runs.checkpoints import TrainState
from hast_jax.runs.metrics_log import MetricsLog
from hast_jax.runs.model_choice import keep_if_best
from hast_jax.runs.run_folder import RunFolder
from hast_jax.training.initialization import inherits_reranker
from hast_jax.training.interruption import Interruption
from hast_jax.training.memory import fitted_batches
from hast_jax.training.meter import Meter
from hast_jax.training.own_answers import own_choices, with_own_answers
from hast_jax.training.phases import Phase
from hast_jax.training.steps import StepInputs, fresh_state, make_train_step

HEADLINES = ("mrr", "stage_one.mrr", "ndcg", "error")
STEPS_BEFORE_PROFILE = 2
_LESS_MEMORY = "Raise accumulation_steps, which takes a batch in parts, or lower batch_size."


@dataclasses.dataclass(frozen=True)
class Trainer:
    settings: Settings
    model: Network
    validator: SplitScorer
    scorecard: Scorecard
    run: RunFolder
    interruption: Interruption = dataclasses.field(default_factory=Interruption)

    def train(self, phases: list[Phase], params: Params) -> None:
        """Runs whatever the run's checkpoints leave to do, starting from `params` if all of it.

        Each phase starts from the last weights of the one before, with a new optimiser.
        """
        trained = False
        with self.interruption.deferred():
            for index, phase in enumerate(phases):
                checkpoints = self.run.checkpoints(phase.name)
                following = [later.name for later in phases[index + 1 :] if later.steps]
                continued = following and self.run.checkpoints(following[0]).step("latest")
                if continued and checkpoints.step("latest") == phase.steps:
                    continue
                saved, start = None, functools.partial(fresh_state, optimizer=phase.optimizer)
                if checkpoints.step("latest"):
                    saved = checkpoints.resume(jax.eval_shape(start, params))
                    params = saved.params
                done = checkpoints.step("latest")
                if done < phase.steps:
                    self.run.set_aside([later.name for later in phases[index + 1 :]])
                    state = parallel.replicate(saved or start(params))
                    if not done:
                        self._begin(phase, phases[:index], state.params)
                    params, trained = self._train_phase(phase, state, done), True
        if trained:
            self.run.set_aside_evaluations()

    def _begin(self, phase: Phase, earlier: list[Phase], params: Params) -> None:
        """Uses the trained weights that a phase starts from, if there are any."""
        before = [other for other in earlier if other.steps]
        if not (before or self.settings.init_from):
            return
        reranks = before[-1].reranks if before else inherits_reranker(self.settings)
        # A fine-tuning may do harm, so the weights before it compete for the best.
        if phase.dense or not before:
            self._validate(phase, 0, params, reranks)
        if phase.settings.own_history:
            self._save_own_answers(phase, params, reranks)

    def _save_own_answers(self, phase: Phase, params: Params, rerank: bool) -> None:
        """A resumed phase needs the same answers, but no longer has the weights that gave them."""
        choices = []
        for block in own_choices(self.settings, phase, self.model, params, rerank):
            choices += block
            if signal := self.interruption.pending(0, ask_now=True):
                raise StoppedError(f"That was before the first step of phase {phase.name}.", signal)
        if hosts.is_lead():
            write_json(self.run.own_answers_file(phase.name), choices, indent=None)
        hosts.wait_for_all()

    def _train_phase(self, phase: Phase, state: TrainState, done: int) -> Params:
        if phase.settings.own_history:
            phase = with_own_answers(
                self.settings.task, phase, read_json(self.run.own_answers_file(phase.name))
            )
        say(f"Phase {phase.name}: steps {done + 1} to {phase.steps}. The first one compiles.")
        log = MetricsLog(self.run.path, phase.steps_before + done, phase.split.generated)
        try:
            with contextlib.closing(log), fitting_in_memory(_LESS_MEMORY):
                return jax.device_get(self._run_steps(phase, state, done, log).params)
        except FloatingPointError as error:
            saved = self.run.checkpoints(phase.name).step("latest")
            kept = f"its checkpoint of step {saved} is intact" if saved else "it has no checkpoint"
            raise UserError(
                f"Training diverged: {error}. Phase {phase.name} has stopped, and {kept}. "
                f"Try a lower {phase.name}.learning_rate."
            ) from error

    def _run_steps(self, phase: Phase, state: TrainState, done: int, log: MetricsLog) -> TrainState:
        settings, per_epoch, meter = self.settings, phase.steps_per_epoch, Meter()
        train_step = make_train_step(self.model, phase.objective, phase.optimizer)
        rates = phase.learning_rates()
        frozen = self.model.frozen and parallel.replicate(self.model.frozen)
        loaded = fitted_batches(
            functools.partial(phase.batches, settings, self.model),
            lambda batch: train_step.lower(state, StepInputs.of(0, 0, 0, frozen), batch),
            done,
            settings.accumulation_steps,
            min(settings.batch_size, len(phase.split)),
        )
        batches = self._profiled(meter.waiting_for(loaded))
        bar = progress(batches, phase.name, phase.steps, initial=done, unit="step")
        with contextlib.closing(batches), bar:
            for step, (dialogs, batch) in enumerate(bar, start=done + 1):
                run_step = phase.steps_before + step
                rate = float(rates[step - 1])
                inputs = StepInputs.of(settings.seed, run_step, rate, frozen)
                state, means = train_step(state, inputs, batch)
                meter.add(means, len(dialogs))

                ends_epoch = step % per_epoch == 0 or step == phase.steps
                if ends_epoch or run_step % settings.log_every == 0:
                    figures = {**meter.read(), "epoch": step / per_epoch, "learning_rate": rate}
                    bar.set_postfix(loss=f"{figures['loss']:.3f}", refresh=False)
                    if ends_epoch:
                        figures |= self._validate(phase, step, state.params, phase.reranks)
                        meter.restart_clock()
                    log.write(run_step, phase.name, figures)
                # Last, so that a resumed run finds this step's log line and best weights in place.
                signal = self.interruption.pending(step - done, ask_now=ends_epoch)
                if signal or ends_epoch or run_step % settings.checkpoint_every == 0:
                    meter.settle()
                    log.flush()
                    self.run.checkpoints(phase.name).save_latest(
                        step, state, epoch=step / per_epoch
                    )
                if signal:
                    raise StoppedError(f"Saved step {step} of phase {phase.name}.", signal)
        return state

    def _profiled(self, batches: Batches) -> Generator[tuple[np.ndarray, Batch]]:
        """Traces `profile_steps` steps, once the first ones have compiled."""
        yield from itertools.islice(batches, STEPS_BEFORE_PROFILE)
        if self.settings.profile_steps and hosts.is_lead():
            with jax.profiler.trace(str(self.run.path / "tensorboard")):
                yield from itertools.islice(batches, self.settings.profile_steps)
        yield from batches

    def _validate(self, phase: Phase, step: int, params: Params, rerank: bool) -> dict[str, float]:
        metrics, _ = self.scorecard.fill(self.validator.scores(params, rerank, top=0))
        epoch, stages = step / phase.steps_per_epoch, [metrics["stage_one"]] if rerank else []
        keep_if_best(self.run, self.settings, phase.name, step, epoch, params, [*stages, metrics])
        flat = flatten(metrics)
        notes = [
            *(f"{key} {flat[key]:.4f}" for key in HEADLINES if key in flat),
            *(["on generated data"] * ("generated_data" in metrics)),
            *(["on dialogs that it was trained on"] * ("trained_dialogs" in metrics)),
        ]
        say(f"{phase.name} epoch {epoch:.3g}: val {', '.join(notes)}")
        return {
            f"val_{key.replace('.', '_')}": value
            for key, value in flat.items()
            if type(value) is float or key == "trained_dialogs"
        }
