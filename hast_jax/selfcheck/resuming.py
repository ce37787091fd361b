"""Tries a save and a resume."""

from pathlib import Path

import jax
import numpy as np
from etils import epath

from hast_jax.core import parallel
from hast_jax.runs.checkpoints import Checkpoints
from hast_jax.selfcheck.trials import Trial


def resumes_alike(trial: Trial, folder: Path) -> bool:
    """Tells whether a saved state comes back unchanged and then takes the same step."""
    state, inputs, batch = trial.first_arguments()
    state, _ = trial.step(state, inputs, batch)
    checkpoints, saved = Checkpoints(epath.Path(folder)), jax.tree.map(np.array, state)
    checkpoints.save_latest(1, state)
    restored = checkpoints.resume(jax.eval_shape(lambda: saved))
    intact = jax.tree.all(jax.tree.map(np.array_equal, restored, saved))
    unbroken, resumed = (
        float(trial.step(start, inputs, batch)[1]["loss"])
        for start in (state, parallel.replicate(restored))
    )
    # A GPU adds in no fixed order, so two runs of one step can differ in their last digits.
    return intact and bool(np.isclose(unbroken, resumed, rtol=1e-3))
