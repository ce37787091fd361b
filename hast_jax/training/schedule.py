"""A recipe's phases, in steps."""

import dataclasses

from hast_jax.errors import UserError
from hast_jax.settings import PHASES, HastSettings, PhaseSettings, Settings


@dataclasses.dataclass(frozen=True)
class Phase:
    name: str
    settings: PhaseSettings
    steps: int
    steps_before: int  # in earlier phases

    @property
    def hast(self) -> HastSettings | None:
        return self.settings if isinstance(self.settings, HastSettings) else None


def plan_phases(settings: Settings, steps_per_epoch: int) -> list[Phase]:
    """Every phase in order. One with no epochs has no steps."""
    phases: list[Phase] = []
    for name in PHASES:
        phase: PhaseSettings = getattr(settings, name)
        steps = phase.epochs * steps_per_epoch
        steps = min(steps, settings.max_steps or steps)
        phases.append(Phase(name, phase, steps, sum(earlier.steps for earlier in phases)))
    if not any(phase.steps for phase in phases):
        raise UserError("Every phase has 0 epochs, so there is nothing to train.")
    return phases
