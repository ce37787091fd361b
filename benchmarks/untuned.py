"""Times the commands at the paper's size on inputs that nothing was tuned to. It has no peer."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.commands import data_flags, logged_rates, timed
from benchmarks.inputs import REGIONS, WIDTH
from benchmarks.untuned_files import write_variant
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


def scoring(sample: Path, dialogs: int, folder: Path) -> dict[str, Any]:
    """Seconds for each command that reads a split, with `:small` HACAN after one step."""
    few, many = folder / "few", folder / "many"
    write_variant(sample, few, {"train": 1000, "val": 4}, (REGIONS, 8))
    write_variant(sample, many, {"val": dialogs}, (REGIONS, 8))
    short = "--config.max_steps=1", "--config.hast.epochs=0", "--config.supervised.epochs=1"
    flags = *data_flags(source_dir=few, data_dir=folder), *short
    timed("--config=hacan_hast:small", "--workdir", folder / "run", *flags)

    run = "--workdir", folder / "run", "--source_dir", many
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source_dir", required=True, type=local_path, help="VisDial's dialogs")
    sample, results = parser.parse_args().source_dir, {}
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            results[name] = training(sample, case, Path(folder))
    for dialogs in (200, MANY_DIALOGS):
        with tempfile.TemporaryDirectory() as folder:
            results[f"{dialogs:,} dialogs"] = scoring(sample, dialogs, Path(folder))
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
