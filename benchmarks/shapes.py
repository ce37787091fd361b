"""Prints each phase's steps by the shape of their batch. A shape costs one compilation.

python -m benchmarks.shapes CONFIG [--config.KEY=VALUE ...]
"""

import collections
import json
import sys

import jax
import numpy as np

from hast_jax.core import runtime
from hast_jax.recipes.assembly import build_model
from hast_jax.recipes.loading import load_settings
from hast_jax.training.run_plan import plan_run


def main() -> None:
    runtime.configure()
    settings = load_settings(sys.argv[1], sys.argv[2:])
    record, phases, _ = plan_run(settings)
    model, counts = build_model(record.settings, record.tokenizer), {}
    for phase in phases:
        if phase.steps:
            batches = phase.batches(settings, model)
            shapes = (tuple(map(np.shape, jax.tree.leaves(batch))) for _, batch in batches)
            counts[phase.name] = sorted(collections.Counter(shapes).values(), reverse=True)
    print(json.dumps(counts))


if __name__ == "__main__":
    main()
