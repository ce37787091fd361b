"""Times hast_jax beside the VisDial challenge's PyTorch starter, at the paper's size.

Every measure has a process of its own, for its peak memory. The measures that are compared take
turns, so that a change in the machine's speed reaches all of them. Run it on an idle machine.
"""

import argparse
import contextlib
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hast_jax
from benchmarks.commands import data_flags, logged_rates, timed
from benchmarks.inputs import write_random_features, write_starter_dialogs
from benchmarks.worker import Worker
from hast_jax.core import runtime
from hast_jax.core.console import say
from hast_jax.core.files import local_path, read_json
from hast_jax.tfds_builders.source_folder import dialog_files

CONFIG = "hacan_hast"
FORMS = ("starter", "tuned")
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
Command = Sequence[object]


def take_turns(commands: dict[str, Command], turns: int) -> Results:
    """Medians over `turns`. Each timed call follows another of its own process.

    The first call compiles, and one after another process's finds its memory gone.
    """
    with contextlib.ExitStack() as stack:
        workers = {
            name: stack.enter_context(contextlib.closing(Worker(command)))
            for name, command in commands.items()
        }
        readings = {name: [worker.measure()] for name, worker in workers.items()}
        for turn in range(turns):
            for name, worker in workers.items():
                if len(workers) > 1:
                    worker.measure()
                readings[name].append(worker.measure())
                say(f"{name}, turn {turn + 1}: {readings[name][-1]['seconds']:.2f} s")
    results = {}
    for name, (first, *later) in readings.items():
        rates = [reading["dialogs"] / reading["seconds"] for reading in later]
        totals = {
            key: value for key, value in later[-1].items() if key not in ("seconds", "dialogs")
        }
        results[name] = {
            "dialogs_per_second": statistics.median(rates),
            "slowest": min(rates),
            "fastest": max(rates),
            "first_call_seconds": first["seconds"],
            **totals,
        }
    return results


def through_commands(flags: list[str], source_dir: Path, scratch: Path) -> Results:
    """What a user sees: `train`'s log, and the other commands from start to end."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        run, cache = Path(folder, "run"), Path(folder, "compiled")
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache)
        train = "--config", CONFIG, *flags, "--config.log_every=3"
        timed(*train, "--config.max_steps=12", "--workdir", run)
        results: Results = {
            f"train command, {phase}": {"dialogs_per_second": rate}
            for phase, rate in logged_rates(run).items()
        }
        compiled = set(cache.iterdir())
        again = timed(*train, "--config.max_steps=1", "--workdir", Path(folder, "again"))
        results["second run"] = again | {
            "compilations over 1 s": len(set(cache.iterdir()) - compiled)
        }

        evaluation, output = timed("evaluate", "--workdir", run), run / "evaluation" / "val"
        rate = read_json(output / "metrics.json")["dialogs"] / evaluation["seconds"]
        labels = dialog_files(source_dir, "auto", "val")[1][0]
        score = "score", "--dialogs", labels, "--ranks", output / "ranks.json"
        return results | {
            "evaluate command": evaluation | {"dialogs_per_second": rate},
            "score command": {"seconds": timed(*score)["seconds"]},
            "help": {"seconds": timed("--help")["seconds"]},
        }


def ratios(results: Results) -> dict[str, float]:
    def ratio(measure: str, other: str) -> float:
        return results[measure]["dialogs_per_second"] / results[other]["dialogs_per_second"]

    training = *BESIDE_STARTER, "hast, k = 99", "train command, supervised"
    ours = {"train": training, "evaluate": ("evaluate", "evaluate command")}
    pairs = [(name, f"{form} {task}") for task in ours for name in ours[task] for form in FORMS]
    pairs += [("supervised", "hast, k = 5"), ("train command, supervised", "supervised")]
    return {f"{measure} / {other}": ratio(measure, other) for measure, other in pairs}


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
    # The sides share a GPU, so none may reserve most of its memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    runtime.configure()
    write_random_features(arguments.source_dir, scratch / "features")
    source_dir = arguments.source_dir
    flags = data_flags(source_dir=source_dir, features=scratch / "features", data_dir=scratch)
    experiment = hast_jax.Experiment(CONFIG, overrides=flags)
    for task, split in (("train", experiment.phase.split), ("evaluate", experiment.val)):
        count = (2 * turns + 1) * max(STARTER_BATCH_SIZES)
        write_starter_dialogs(split, count, scratch / f"{task}.npz")

    def ours(task: str, config: str = CONFIG, *more: str) -> Command:
        return [sys.executable, "-m", "benchmarks.ours", task, config, *flags, *more]

    def starter(form: str, task: str) -> Command:
        """At its better batch size."""
        program = arguments.starter_python, "-m", "benchmarks.starter", form, task
        rates = {}
        for size in STARTER_BATCH_SIZES:
            name = f"{form} {task}, batch {size}"
            command = *program, arguments.starter, size, scratch / f"{task}.npz"
            results.update(take_turns({name: command}, 1))
            rates[command] = results[name]["dialogs_per_second"]
        return max(rates, key=rates.__getitem__)

    results: Results = {}
    training = {name: ours(*arguments) for name, arguments in BESIDE_STARTER.items()}
    for task, own in (("train", training), ("evaluate", {"evaluate": ours("evaluate")})):
        peers = {f"{form} {task}": starter(form, task) for form in FORMS}
        results |= take_turns(own | peers, turns)
    for name, measure in ALONE.items():
        results |= take_turns({name: ours(*measure)}, min(turns, 2))
    results |= through_commands(flags, source_dir, scratch)
    print(json.dumps({"measures": results, "ratios": ratios(results)}, indent=2))


if __name__ == "__main__":
    main()
