"""Prints each phase's steps by the shape of their batch. A shape costs one compilation.

python -m benchmarks.shapes CONFIG [--config.KEY=VALUE ...]
"""

import collections
import json
import sys

import jax
import numpy as np

from benchmarks.ours import load_splits
from hast_jax.core import runtime
from hast_jax.recipes.loading import load_settings
from hast_jax.recipes.registry import build_model
from hast_jax.training.loop import phase_batches
from hast_jax.training.phases import plan_phases


def main() -> None:
    runtime.configure()
    settings = load_settings(sys.argv[1], sys.argv[2:])
    vocabulary, train, _ = load_splits(settings)
    model, counts = build_model(settings.model, len(vocabulary), settings.data.games), {}
    for phase in plan_phases(settings, train):
        if phase.steps:
            batches = phase_batches(settings, model, phase)
            shapes = (tuple(map(np.shape, jax.tree.leaves(batch))) for _, batch in batches)
            counts[phase.name] = sorted(collections.Counter(shapes).values(), reverse=True)
    print(json.dumps(counts))


if __name__ == "__main__":
    main()
