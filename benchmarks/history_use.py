"""`python -m benchmarks.history_use RUN best|latest OUTPUT`: how a run uses its history.

It keeps each val dialog's figures, where `report` gives means, so that runs can be paired.
"""

import sys
from pathlib import Path

import numpy as np

from hast_jax.core import runtime
from hast_jax.core.files import read_json, write_json
from hast_jax.core.tallies import Tally
from hast_jax.report.sensitivity import probe_tallies, run_probes, true_ranks
from hast_jax.runs.trained_run import TrainedRun
from hast_jax.tasks.visdial.metrics import rank_tallies

PROBED_DIALOGS = 500
KINDS = ("withheld", "tampered")


def measure(trained: TrainedRun) -> dict[str, Tally]:
    """MRR, and the MRR that each kind of probe takes away."""
    val = trained.split("val")
    scores, dialogs = trained.scores(val)[-1], [val.dialog(index) for index in range(len(val))]
    tallies = {"mrr": rank_tallies(true_ranks(dialogs, scores))["mrr"]}
    outcomes = run_probes(trained.task, val, scores[:PROBED_DIALOGS], trained.scores, KINDS)
    for kind in KINDS:
        true, changed = probe_tallies(trained.task, outcomes, kind)
        tallies[kind] = Tally(true.sums - changed.sums, true.counts)
    return tallies


def read_tallies(path: Path) -> dict[str, Tally]:
    return {name: Tally(*np.array(parts)) for name, parts in read_json(path).items()}


def main() -> None:
    run, kind, output = sys.argv[1:]
    runtime.configure()
    tallies = measure(TrainedRun.load(run, kind=kind))
    write_json(output, {name: np.array(own).tolist() for name, own in tallies.items()}, indent=None)


if __name__ == "__main__":
    main()
