"""A recipe's phases: what each trains, on which dialogs, and for how many steps."""

import dataclasses

from hast_jax.data.batch import BatchLayout
from hast_jax.data.split import Split
from hast_jax.errors import UserError
from hast_jax.models.network import Network
from hast_jax.objectives.terms import Objective
from hast_jax.recipes.settings import PHASES, PhaseSettings, Settings


@dataclasses.dataclass(frozen=True)
class Phase:
    name: str
    settings: PhaseSettings
    objective: Objective
    split: Split
    steps_per_epoch: int
    steps: int
    steps_before: int  # in earlier phases

    @property
    def dense(self) -> bool:
        return self.name == "dense"

    def layout(self, model: Network) -> BatchLayout:
        rerank, hast = self.objective.rerank, bool(self.objective.hast)
        return model.layout(training=True, rerank=rerank, hast=hast, relevances=self.dense)


def reranks(settings: Settings, phase: str) -> bool:
    """Whether that phase trains the re-ranker, and so whether its checkpoints have one to use."""
    return settings.model.reranker and phase != "supervised"


def plan_phases(settings: Settings, train: Split) -> list[Phase]:
    """Every phase in order. One with no epochs has no steps."""
    phases: list[Phase] = []
    for name in PHASES:
        phase: PhaseSettings = getattr(settings, name)
        split = train.subset(train.annotated()) if name == "dense" and phase.epochs else train
        if phase.epochs and not len(split):
            raise UserError(
                "Phase dense needs dense annotations, and no train dialog has any. Put "
                "visdial_1.0_train_dense_sample.json in the source folder, or start a run "
                "with init_from and with data.train_on_val, the share of val to fine-tune on."
            )
        per_epoch = -(-len(split) // settings.batch_size)
        steps = phase.epochs * per_epoch
        steps = min(steps, settings.max_steps or steps)
        objective = Objective(reranks(settings, name), settings.hast if name == "hast" else None)
        before = sum(earlier.steps for earlier in phases)
        phases.append(Phase(name, phase, objective, split, per_epoch, steps, before))
    return phases
