"""Times the commands at the paper's size on inputs that nothing was tuned to. It has no peer."""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.commands import data_flags, logged_rates, timed
from benchmarks.inputs import REGIONS, WIDTH
from benchmarks.untuned_files import write_outliers, write_variant
from hast_jax.core.console import say
from hast_jax.core.files import local_path

RECIPES = {
    "hacan_hast": (),
    "synergistic": ("--config.supervised.epochs=0",),
    "late_fusion": (),
}
STEPS = 4
MANY_DIALOGS = 20_000


class Case(NamedTuple):
    batch_size: int = 32
    regions: int = REGIONS
    joined_answers: int = 1


CASES = {
    "batch 8": Case(batch_size=8),
    "batch 64": Case(batch_size=64),
    "100 regions": Case(regions=100),
    "long answers": Case(joined_answers=3),
}


def training(sample: Path, case: Case, folder: Path) -> dict[str, Any]:
    """Dialogs a second in each phase, and the peak memory."""
    counts = {"train": 1000, "val": 8}
    write_variant(sample, folder, counts, (case.regions, WIDTH), case.joined_answers)
    short = f"--config.max_steps={STEPS}", "--config.log_every=1"
    flags = *data_flags(source_dir=folder, data_dir=folder), *short
    results = {}
    for config, own in RECIPES.items():
        run = "--workdir", folder / config, f"--config.batch_size={case.batch_size}"
        peak = timed("--config", config, *own, *flags, *run)["peak_gb"]
        results[config] = {**logged_rates(folder / config), "peak_gb": peak}
        say(f"{case}, {config}: {results[config]}")
    return results


def barely_trained(sample: Path, dialogs: int, folder: Path) -> tuple[object, ...]:
    """Returns the flags of a `:small` HACAN after one step, and of that many val dialogs."""
    few, many = folder / "few", folder / "many"
    write_variant(sample, few, {"train": 1000, "val": 4}, (REGIONS, 8))
    write_variant(sample, many, {"val": dialogs}, (REGIONS, 8))
    short = "--config.max_steps=1", "--config.hast.epochs=0", "--config.supervised.epochs=1"
    flags = *data_flags(source_dir=few, data_dir=folder), *short
    timed("--config=hacan_hast:small", "--workdir", folder / "run", *flags)
    return "--workdir", folder / "run", "--source_dir", many


def scoring(sample: Path, dialogs: int, folder: Path) -> dict[str, Any]:
    """Seconds for each command that reads a split."""
    run, many = barely_trained(sample, dialogs, folder), folder / "many"
    labels, ranks = ("--dialogs", many / "visdial_1.0_val.json"), ("--ranks", folder / "ranks.json")
    prepare = "prepare", "--config=hacan_hast", "--split=val"
    commands = [
        (*prepare, *data_flags(source_dir=many, data_dir=folder)),
        ("evaluate", *run, "--output", folder),
        ("score", *labels, *ranks),
        ("compare", *labels, *ranks, *ranks),
        ("report", *run, "--output", folder / "report.html"),
    ]
    return {str(command[0]): timed(*command)["seconds"] for command in commands}


def outliers(sample: Path, dialogs: int, folder: Path) -> dict[str, Any]:
    """Seconds and peak memory of `evaluate` with one odd dialog, once its steps are compiled."""
    run, results = barely_trained(sample, dialogs, folder), {}
    for name, path in write_outliers(folder / "many" / "visdial_1.0_val.json", folder).items():
        for _ in range(2):
            results[name] = timed("evaluate", *run, "--dialogs", path)
    return results


def main() -> None:
    parts: dict[str, tuple[Callable[[Path, Any, Path], dict[str, Any]], Any]] = {
        **{name: (training, case) for name, case in CASES.items()},
        **{f"{dialogs} dialogs": (scoring, dialogs) for dialogs in (200, MANY_DIALOGS)},
        "outliers": (outliers, 500),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source_dir", required=True, type=local_path, help="VisDial's dialogs")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="by default, all")
    arguments, results = parser.parse_args(), {}
    for name in arguments.only:
        measure, case = parts[name]
        with tempfile.TemporaryDirectory() as folder:
            results[name] = measure(arguments.source_dir, case, Path(folder))
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
