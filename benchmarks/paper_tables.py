"""The tables of `docs/results.md` on the papers' own methods, with their MRR beside ours."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from etils import epath

from benchmarks.history_use import KINDS, read_tallies
from benchmarks.page_tables import Row, Table, difference, scores_of_each
from benchmarks.trial_runs import PROBES_FILE, cpu_minutes
from benchmarks.trials import BEST, FINAL, HAST_ARMS, SEEDS, SHORT_EPOCHS, TRIALS, lineage
from hast_jax.core.tallies import Tally
from hast_jax.runs.metrics_log import read_log

# A label, a trial, and the paper's val MRR: HAST's Table 4, and Synergistic's Tables 2 and 3.
MODELS = [
    ("HACAN", "hacan", "0.639"),
    ("HACAN with HAST", "hacan_paper_0", "0.645"),
    ("HCIAE", "hciae", "0.623"),
    ("HCIAE with HAST", "hciae_paper", "0.624"),
    ("Late fusion", "late_fusion", ""),
    ("Synergistic", "synergistic_paper", "0.635"),
    ("Synergistic, generative", "generative_paper", "0.516"),
    ("HACAN with re-ranker and HAST", "hacan_synergistic_paper", ""),
]
# A label, a trial, the epoch of it that counts, and the paper's val MRR.
ABLATIONS = {
    "variants": [
        ("Without FCA", "without_fca", SHORT_EPOCHS, "0.5837"),
        ("Without FCA and history", "without_history", SHORT_EPOCHS, "0.5837"),
        ("Without ECA-1", "without_eca", SHORT_EPOCHS, "0.6181"),
        ("Without ECA-16", "one_head", SHORT_EPOCHS, "0.6285"),
        ("Without RS", "one_block", SHORT_EPOCHS, "0.6323"),
        ("HACAN", "hacan", SHORT_EPOCHS, "0.6391"),
    ],
    "temperatures": [
        ("Stage one, τ = 1", "temperature_1", SHORT_EPOCHS, "0.6192"),
        ("Stage one, τ = 0.5", "temperature_0.5", SHORT_EPOCHS, "0.6251"),
        ("Stage one, τ = 0.25", "primary", SHORT_EPOCHS, "0.6263"),
    ],
    "pools": [
        ("Both stages, M = 10", "pool_10", 1, "0.6231"),
        ("Both stages, M = 30", "synergistic_paper", 1, "0.6354"),
    ],
}
ARMS = {
    "HACAN before the phase": ["hacan"],
    **{
        label: [f"hacan_{arm}_{seed}" for seed in SEEDS]
        for label, arm in zip(
            ("No advantage", "Placebo", "HAST", "HAST renormalised"), HAST_ARMS, strict=True
        )
    },
    "HCIAE before the phase": ["hciae"],
    "HCIAE, no advantage": ["hciae_no_advantage"],
    "HCIAE, HAST": ["hciae_paper"],
}
CONTRASTS = [
    ("HAST", "No advantage"),
    ("HAST", "Placebo"),
    ("Placebo", "No advantage"),
    ("HAST renormalised", "No advantage"),
    ("HCIAE, HAST", "HCIAE, no advantage"),
]
# This arm costs as much as six others, so it has a table of its own.
EXACT = {"HAST, k = 99": ["hacan_exact"]}
_HISTORY_COLUMNS = "Lost without history", "Lost to one wrong answer"


def tables() -> dict[str, Table]:
    arms = [name for names in ARMS.values() for name in names]
    return {
        "models": Table([name for _, name, _ in MODELS], _model_rows),
        "arms": Table(arms, _arm_rows),
        "contrasts": _contrasts(CONTRASTS),
        "exact": _contrasts([("HAST, k = 99", "No advantage")]),
        **{
            name: Table([row[1] for row in rows], functools.partial(_ablation_rows, rows=rows))
            for name, rows in ABLATIONS.items()
        },
    }


def _contrasts(pairs: Sequence[tuple[str, str]]) -> Table:
    """An arm of one seed is set against the other's run with that seed."""
    arms = ARMS | EXACT
    sides = {
        f"{arm} - {control}": (arms[arm], arms[control][: len(arms[arm])]) for arm, control in pairs
    }

    def rows(workdir: Path) -> Iterator[Row]:
        yield "Difference", "MRR", *_HISTORY_COLUMNS
        for label, both in sides.items():
            treated, untreated = (_tallies(workdir, names) for names in both)
            yield label, *(difference(untreated[key], treated[key]) for key in ("mrr", *KINDS))

    return Table([name for both in sides.values() for names in both for name in names], rows)


def _model_rows(workdir: Path) -> Iterator[Row]:
    metrics = "mrr", "r@1", "r@5", "r@10", "mean_rank", "stage_one.mrr"
    runs = [(name, FINAL if TRIALS[name].start else BEST) for _, name, _ in MODELS]
    header, *lines = scores_of_each(workdir, runs, metrics)
    yield "Model", "Epochs", *header, "Stage one at 3 epochs", "Minutes", "Paper's MRR"
    for (label, name, paper), line in zip(MODELS, lines, strict=True):
        epochs = _epochs(workdir, name)
        third = f"{epochs[2].get('val_stage_one_mrr', epochs[2]['val_mrr']):.3f}"
        minutes = f"{sum(cpu_minutes(workdir / own) for own in lineage(name)):.0f}"
        yield label, _schedule(epochs), *line, third, minutes, paper


def _ablation_rows(workdir: Path, rows: Iterable[tuple[str, str, int, str]]) -> Iterator[Row]:
    yield "Variant", "Epochs", "MRR", "Paper's MRR"
    for label, name, epoch, paper in rows:
        epochs = _epochs(workdir, name)[: len(_epochs(workdir, TRIALS[name].start)) + epoch]
        yield label, _schedule(epochs), f"{epochs[-1]['val_mrr']:.4f}", paper


def _arm_rows(workdir: Path) -> Iterator[Row]:
    yield "Arm", "MRR", "By seed", *_HISTORY_COLUMNS
    for label, names in ARMS.items():
        points = {
            measure: [100 * run.mean for run in runs]
            for measure, runs in _tallies(workdir, names).items()
        }
        mrr, *losses = (f"{sum(points[key]) / len(names):.2f}" for key in ("mrr", *KINDS))
        seeds = ", ".join(f"{own:.2f}" for own in points["mrr"] if len(names) > 1)
        yield label, mrr, seeds, *losses


def _tallies(workdir: Path, names: Sequence[str]) -> dict[str, list[Tally]]:
    runs = [read_tallies(workdir / name / PROBES_FILE) for name in names]
    return {measure: [run[measure] for run in runs] for measure in runs[0]}


def _epochs(workdir: Path, name: str) -> list[dict[str, Any]]:
    """The log's line at the end of each, those of the trial that it starts from included."""
    lines = (line for own in lineage(name) for line in read_log(epath.Path(workdir / own)))
    return [line for line in lines if "val_mrr" in line]


def _schedule(epochs: Sequence[dict[str, Any]]) -> str:
    phases = [line["phase"] for line in epochs]
    names = {"supervised": "", "joint": " joint", "hast": " HAST"}
    return " + ".join(f"{phases.count(own)}{names[own]}" for own in names if own in phases)
