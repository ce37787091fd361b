"""Times preparing, starting and feeding at full size, on generated files. They take 10 GB."""

import argparse
import dataclasses
import json
import shutil
import time
from pathlib import Path
from typing import Any

import hast_jax
from benchmarks.commands import data_flags, timed
from benchmarks.full_size_files import write_guesswhat, write_visdial
from hast_jax.core import runtime
from hast_jax.core.files import local_path


def input_rate(flags: list[str], hast: bool, steps: int = 300) -> int:
    experiment = hast_jax.Experiment("hacan_hast", "hast" if hast else "supervised", flags)
    phase = dataclasses.replace(experiment.phase, steps=1 + steps)
    batches = phase.batches(experiment.settings, experiment.model)
    next(batches)
    start = time.perf_counter()
    return round(sum(len(dialogs) for dialogs, _ in batches) / (time.perf_counter() - start))


def measure(scratch: Path) -> dict[str, Any]:
    def flags(source: str, features: object, **more: object) -> list[str]:
        folders = {"source_dir": scratch / source, "data_dir": scratch / "prepared"}
        return data_flags(**folders, features=features, **more)

    visdial, games = ("--config", "hacan_hast"), ("--config", "guesswhat_hacan_hast")
    wide = flags("visdial", scratch / "visdial" / "wide", skip_missing_images=True)
    narrow, run = flags("visdial", scratch / "visdial" / "narrow"), ("--workdir", scratch / "run")
    return {
        "prepare 155,000 games": timed("prepare", *games, *flags("guesswhat", "none")),
        "prepare 125,351 dialogs": timed("prepare", *visdial, *flags("visdial", "none")),
        "convert 5 GB of features": timed("prepare", *visdial, *wide),
        "convert 36 x 8 features of every image": timed("prepare", *visdial, *narrow),
        "start training": timed(*visdial, *run, *narrow, until="The first one compiles"),
        "input, dialogs/s": input_rate(wide, hast=False),
        "input with HAST, dialogs/s": input_rate(wide, hast=True),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scratch", required=True, type=local_path)
    scratch = parser.parse_args().scratch / "hast_jax_full_size"
    runtime.configure()
    if not (scratch / "written").exists():
        write_visdial(scratch / "visdial")
        write_guesswhat(scratch / "guesswhat")
        (scratch / "written").touch()
    for name in ("prepared", "run"):
        shutil.rmtree(scratch / name, ignore_errors=True)
    print(json.dumps(measure(scratch), indent=2))


if __name__ == "__main__":
    main()
