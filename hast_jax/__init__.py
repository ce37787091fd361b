"""Visual dialog in JAX: HACAN, History-Advantage Sequence Training and the Synergistic Network.

Shapes in comments and docstrings name their axes by this legend:

    B  dialogs            T  rounds            N  candidate answers of a round
    K  rollout lanes      L  words             S  sentences
    R  image regions      F  feature width     D  hidden width
    V  vocabulary         E  embedding width   W  beams
    I  attended items     J  guidances         k, l  MFB's factors and width
"""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hast_jax.api.model import Model


def load(
    workdir: str | os.PathLike[str], phase: str = "", checkpoint: str = "best", **data: str
) -> Model:
    """Loads a run's model, by default the one that scored best on val; see `docs/api.md`."""
    from hast_jax.api.model import Model  # Late, so that `--help` starts without JAX.

    return Model(workdir, phase, checkpoint, **data)
