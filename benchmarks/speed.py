"""Times hast_jax beside the VisDial challenge's PyTorch starter, at the paper's size.

Every measure has a process of its own, for its peak memory. The measures that are compared take
turns, so that a change in the machine's speed reaches all of them. Run it on an idle machine.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.inputs import write_random_features, write_starter_dialogs
from benchmarks.ours import load_splits
from benchmarks.worker import Worker
from hast_jax import runtime
from hast_jax.commands.config_flags import load_settings
from hast_jax.console import say
from hast_jax.files import local_path

CONFIG = "hacan_hast"
STARTER_BATCH_SIZES = (8, 32)
# A phase or "evaluate", then a config and its overrides.
BESIDE_STARTER = {
    "supervised": ("supervised", CONFIG),
    "hast, k = 5": ("hast", CONFIG),
    "late fusion": ("supervised", "late_fusion"),
    "two stages": ("joint", "synergistic"),
}
ALONE = {
    "supervised, bfloat16": ("supervised", CONFIG, "--config.model.precision=bfloat16"),
    "hast, k = 99": ("hast", CONFIG, "--config.hast.top_k=99"),
    "hciae, hast": ("hast", "hciae_hast"),
    "hacan, two stages, hast": ("hast", "hacan_synergistic"),
    "generative, stage one": ("supervised", "synergistic_generative"),
    "generative, two stages": ("joint", "synergistic_generative"),
    "generative, evaluate": ("evaluate", "synergistic_generative"),
}
Results = dict[str, dict[str, Any]]


def take_turns(commands: dict[str, Sequence[object]], turns: int) -> Results:
    """Medians over `turns`, after one turn of warming up."""
    with contextlib.ExitStack() as stack:
        workers, readings = {}, {}
        for name, command in commands.items():
            workers[name] = stack.enter_context(contextlib.closing(Worker(command)))
            readings[name] = [workers[name].measure()]
        for turn in range(turns):
            for name, worker in workers.items():
                readings[name].append(worker.measure())
                say(f"{name}, turn {turn + 1}: {readings[name][-1]['seconds']:.2f} s")
    results = {}
    for name, (first, *timed) in readings.items():
        rates = [reading["dialogs"] / reading["seconds"] for reading in timed]
        totals = {
            key: value for key, value in timed[-1].items() if key not in ("seconds", "dialogs")
        }
        results[name] = {
            "dialogs_per_second": statistics.median(rates),
            "slowest": min(rates),
            "fastest": max(rates),
            "first_call_seconds": first["seconds"],
            **totals,
        }
    return results


def through_commands(flags: list[str], scratch: Path) -> Results:
    """What a user sees: `train`'s log after its first line, and `evaluate` from start to end."""
    with tempfile.TemporaryDirectory(dir=scratch) as run:
        program = [sys.executable, "-m", "hast_jax.main"]
        short = ["--config.max_steps=16", "--config.log_every=4"]
        train = [*program, "--config", CONFIG, "--workdir", run, *flags, *short]
        subprocess.run(train, check=True, stdout=subprocess.DEVNULL)
        start = time.perf_counter()
        output = subprocess.check_output([*program, "evaluate", "--workdir", run])
        rates = {"evaluate command": json.loads(output)["dialogs"] / (time.perf_counter() - start)}
        lines = list(map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines()))
    for phase in ("supervised", "hast"):
        logged = [line["dialogs_per_second"] for line in lines if line["phase"] == phase]
        rates[f"train command, {phase}"] = statistics.median(logged[1:])
    return {name: {"dialogs_per_second": rate} for name, rate in rates.items()}


def ratios(results: Results) -> dict[str, float]:
    rate = {name: result["dialogs_per_second"] for name, result in results.items()}
    train, evaluate = (
        max(rate[f"starter {task}, batch {size}"] for size in STARTER_BATCH_SIZES)
        for task in ("train", "evaluate")
    )
    return {
        "supervised rate / starter's": rate["supervised"] / train,
        "late fusion rate / starter's": rate["late fusion"] / train,
        "two-stage rate / starter's": rate["two stages"] / train,
        "HAST step / supervised step": rate["supervised"] / rate["hast, k = 5"],
        "exact HAST rate / starter's": rate["hast, k = 99"] / train,
        "evaluation rate / starter's": rate["evaluate"] / evaluate,
        "train command rate / starter's": rate["train command, supervised"] / train,
        "evaluate command rate / starter's": rate["evaluate command"] / evaluate,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--source_dir", required=True, type=local_path, help="VisDial train and val dialogs")
    add("--starter", required=True, type=local_path, help="a checkout of the starter")
    add("--starter_python", required=True, type=local_path, help="has torch, numpy and pyyaml")
    add("--scratch", required=True, type=local_path, help="takes 300 kB for each dialog")
    add("--turns", type=int, default=5)
    arguments = parser.parse_args()
    scratch, turns = arguments.scratch, arguments.turns

    runtime.ask_for_huge_pages()  # for the starter's processes too
    runtime.configure()
    write_random_features(arguments.source_dir, scratch / "features")
    paths = {
        "source_dir": arguments.source_dir,
        "features": scratch / "features",
        "data_dir": scratch,
    }
    flags = [f"--config.data.{key}={path}" for key, path in paths.items()]
    vocabulary, train, val = load_splits(load_settings(CONFIG, flags))
    for task, split in (("train", train), ("evaluate", val)):
        count = (turns + 1) * max(STARTER_BATCH_SIZES)
        write_starter_dialogs(split, count, len(vocabulary), scratch / f"{task}.npz")

    def ours(task: str, config: str = CONFIG, *more: str) -> list[object]:
        return [sys.executable, "-m", "benchmarks.ours", task, config, *flags, *more]

    def starter(task: str) -> dict[str, Sequence[object]]:
        program = [arguments.starter_python, "-m", "benchmarks.starter", task, arguments.starter]
        return {
            f"starter {task}, batch {size}": [*program, size, scratch / f"{task}.npz"]
            for size in STARTER_BATCH_SIZES
        }

    training = {name: ours(*arguments) for name, arguments in BESIDE_STARTER.items()}
    results = take_turns({**training, **starter("train")}, turns)
    results |= take_turns({"evaluate": ours("evaluate"), **starter("evaluate")}, turns)
    for name, measure in ALONE.items():
        results |= take_turns({name: ours(*measure)}, min(turns, 2))
    results |= through_commands(flags, scratch)
    print(json.dumps({"measures": results, "ratios": ratios(results)}, indent=2))


if __name__ == "__main__":
    main()
