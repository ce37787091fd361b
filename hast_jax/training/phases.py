"""A recipe's phases: what each trains, on which dialogs, and for how many steps."""

import dataclasses

import numpy as np

from hast_jax.core import parallel
from hast_jax.data.batch import BatchLayout
from hast_jax.data.loader import Batches, Loader
from hast_jax.data.split import Split
from hast_jax.errors import UserError
from hast_jax.models.network import Network
from hast_jax.objectives.optimizers import GroupedOptimizer
from hast_jax.objectives.terms import Objective, training_layout
from hast_jax.recipes.assembly import build_objective, build_optimizer
from hast_jax.recipes.settings import PHASES, PhaseSettings, Settings


@dataclasses.dataclass(frozen=True)
class Phase:
    name: str
    settings: PhaseSettings
    objective: Objective
    optimizer: GroupedOptimizer
    reranks: bool
    split: Split
    steps_per_epoch: int
    steps: int
    steps_before: int  # in earlier phases

    @property
    def dense(self) -> bool:
        return self.name == "dense"

    def layout(self, model: Network) -> BatchLayout:
        return training_layout(model, self.objective, relevances=self.dense)

    def learning_rates(self) -> np.ndarray:
        """Returns the rate of each step. It rises during the warm-up, and then falls."""
        keys, steps = self.settings, np.arange(self.steps)
        stairs = steps // (keys.decay_every * self.steps_per_epoch)
        warmth = np.minimum((steps + 1) / max(keys.warmup_steps, 1), 1)
        # `max_steps` cuts a schedule short, and must not change it.
        whole = keys.epochs * self.steps_per_epoch
        evenly = np.minimum((whole - steps) / max(whole - keys.warmup_steps, 1), 1)
        decay = evenly if keys.linear_decay else keys.decay_rate**stairs
        return keys.learning_rate * decay * warmth

    def batches(
        self, settings: Settings, model: Network, done: int = 0, parts_per_device: int = 0
    ) -> Batches:
        """Yields the batches of the steps after `done`."""
        parts = parallel.device_count() * (parts_per_device or settings.accumulation_steps)
        loader = Loader(self.split, settings.batch_size, parts, self.layout(model), True)
        return loader.shuffled((settings.seed, PHASES.index(self.name)), range(done, self.steps))


def plan_phases(settings: Settings, train: Split) -> list[Phase]:
    """Returns every phase in order. A phase with no epochs has no steps."""
    phases: list[Phase] = []
    for name in PHASES:
        phase: PhaseSettings = getattr(settings, name)
        split = train.subset(train.annotated()) if name == "dense" and phase.epochs else train
        if phase.epochs and not len(split):
            within = " within data.train_limit" * bool(settings.data.train_limit)
            raise UserError(
                f"Phase dense needs dense annotations, and no train dialog{within} has any. Put "
                "visdial_1.0_train_dense_sample.json in the source folder, or start a run "
                "with init_from and with data.train_on_val, the share of val to fine-tune on."
            )
        per_epoch = -(-len(split) // settings.batch_size)
        steps = phase.epochs * per_epoch
        steps = min(steps, settings.max_steps or steps)
        parts = build_objective(settings, name), build_optimizer(settings, name)
        before = sum(earlier.steps for earlier in phases)
        phases.append(
            Phase(name, phase, *parts, settings.reranks(name), split, per_epoch, steps, before)
        )
    return phases
