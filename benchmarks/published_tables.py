"""The tables of `docs/results.md` on a published vision-language model."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from benchmarks.page_tables import Row, Table, difference
from benchmarks.trial_runs import recorded_settings
from benchmarks.trials import BEST, FIRST_DIALOGS, WITHOUT
from hast_jax.data.preparation import find_splits
from hast_jax.runs.table_formats import rounded, title_of
from hast_jax.tasks.visdial.data import VisdialData
from hast_jax.tasks.visdial.submissions import dialog_runs

# Each row's label comes with a trial and one of its evaluations. The first row is the control.
type Comparison = Mapping[str, tuple[str, str]]

LORA: Comparison = {
    "As published": ("published", FIRST_DIALOGS),
    "After LoRA": ("vlm", FIRST_DIALOGS),
}
PHOTOS: Comparison = {
    "Without the photo": ("published_photos", WITHOUT["image"]),
    "With the photo": ("published_photos", BEST),
}
_METRICS = "mrr", "r@1", "r@10", "mean_rank"


def tables() -> dict[str, Table]:
    return {"lora": _table(LORA), "photos": _table(PHOTOS)}


def _table(comparison: Comparison) -> Table:
    trials = [trial for trial, _ in comparison.values()]

    def rows(workdir: Path) -> Iterator[Row]:
        files = [
            workdir / trial / "evaluation" / name / "ranks.json"
            for trial, name in comparison.values()
        ]
        runs, _ = dialog_runs(_val_file(workdir / trials[0]), None, files)
        yield "SmolVLM-256M", "Dialogs", *map(title_of, _METRICS), "Gain"
        for label, run in zip(comparison, runs, strict=True):
            figures = (rounded(run[metric].mean, metric) for metric in _METRICS)
            gain = "" if run is runs[0] else difference([runs[0]["mrr"]], [run["mrr"]])
            yield label, str(len(run["mrr"].sums)), *figures, gain

    return Table(trials, rows)


def _val_file(trial: Path) -> Path:
    """An untrained trial has no run folder that would name its files."""
    source_dir = recorded_settings(trial)["data"]["source_dir"]
    found = find_splits(VisdialData(source_dir=source_dir, features="none"), ["val"], {})
    return found["val"].origin.dialogs.paths[0]
