"""Trains trials side by side, each in a folder where a second call goes on."""

import dataclasses
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.commands import data_flags
from benchmarks.jobs import run_jobs
from benchmarks.trials import BEAMS, EVALUATIONS, Source, Trial
from hast_jax.commands.generate import ANSWERS_FILE
from hast_jax.core.console import say
from hast_jax.core.files import read_json, write_json
from hast_jax.data.synthetic import scenes
from hast_jax.recipes.loading import load_settings

PROBES_FILE = "history_use.json"


def cpu_minutes(folder: Path) -> float:
    """Of all attempts at the training command, its compiling and evaluations included."""
    return sum(map(float, _ledger(folder).read_text().split())) / 60


def recorded_settings(folder: Path) -> dict[str, Any]:
    return read_json(_record(folder))


def run_all(
    trials: Mapping[str, Trial], workdir: Path, sources: Mapping[Source, Path], jobs: int
) -> Iterator[str]:
    """Runs `jobs` trials at a time, and yields each finished one. `sources` are the user's."""
    folders: dict[Source, Path] = {**sources, "scenes": workdir / "generated_scenes"}
    flags = {
        name: [] if trial.source == "none" else data_flags(source_dir=folders[trial.source])
        for name, trial in trials.items()
    }
    for name, trial in trials.items():
        _require_unchanged(workdir / name, trial, flags[name])
    if any(trial.source == "scenes" for trial in trials.values()):
        _write_scenes(folders["scenes"])
    starts = {name: trial.start for name, trial in trials.items()}
    return run_jobs(starts, lambda name: _complete(workdir / name, trials[name], flags[name]), jobs)


def _complete(folder: Path, trial: Trial, flags: Sequence[str]) -> None:
    results = folder / "evaluation"
    # Training writes the first of these files at its end.
    if trial.trained and not any(results.glob("val*/metrics.json")):
        say(f"Training {folder}")
        config, overrides = trial.arguments(folder.parent)
        train = f"--config={config}", f"--workdir={folder}", *overrides, *flags
        _run_module(folder, "hast_jax.main", *train, timed=True)
    for name in trial.evaluations:
        if not (results / name / (ANSWERS_FILE if name == BEAMS else "metrics.json")).exists():
            command = EVALUATIONS[name].split()
            places = *_scored_model(folder, trial), f"--output={results / name}"
            _run_module(folder, "hast_jax.main", *command, *places)
    if trial.probed and not (folder / PROBES_FILE).exists():
        kind = "latest" if trial.start else "best"  # Others start from the best.
        _run_module(folder, "benchmarks.history_use", str(folder), kind, str(folder / PROBES_FILE))


def _scored_model(folder: Path, trial: Trial) -> list[str]:
    if trial.trained:
        return [f"--workdir={folder}"]
    settings = recorded_settings(folder)
    model, source = settings["model"]["pretrained"], settings["data"]["source_dir"]
    photos = [f"--images={source}"] if trial.source == "photos" else []
    return [f"--model={model}", f"--source_dir={source}", *photos]


def _write_scenes(folder: Path) -> None:
    """The answerer picks two of three things, so about half the rounds need an earlier answer."""
    for split, image_ids in (("train", range(1000)), ("val", range(1000, 3000))):
        scenes.write_split(folder, split, image_ids, picks=2)


def _require_unchanged(folder: Path, trial: Trial, flags: Sequence[str]) -> None:
    """A finished run is not started again, so `train` has no chance to refuse it."""
    config, overrides = trial.arguments()
    settings = dataclasses.asdict(load_settings(config, [*overrides, *flags]))
    record = _record(folder)
    if folder.exists() and record.exists() and read_json(record) != settings:
        raise SystemExit(f"{folder} was trained with other settings. Use a new --workdir.")
    write_json(record, settings)


def _run_module(folder: Path, *arguments: str, timed: bool = False) -> None:
    with open(f"{folder}.log", "a") as log:
        process = subprocess.Popen([sys.executable, "-m", *arguments], stdout=log, stderr=log)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if timed:
        with _ledger(folder).open("a") as ledger:
            print(usage.ru_utime + usage.ru_stime, file=ledger)
    if process.returncode:
        raise SystemExit(f"{folder.name} stopped; see {log.name}. The same command goes on.")


def _record(folder: Path) -> Path:
    return Path(f"{folder}.json")


def _ledger(folder: Path) -> Path:
    return Path(f"{folder}.seconds")
