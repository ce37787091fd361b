"""Times hast_jax beside the VisDial challenge's PyTorch starter, at the paper's size.

Every measure has a process of its own, for its peak memory. The measures that are compared take
turns, so that a change in the machine's speed reaches all of them. Run it on an idle machine.
"""

import argparse
import contextlib
import itertools
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import hast_jax
from benchmarks.commands import data_flags, logged_rates, timed
from benchmarks.inputs import write_random_features, write_starter_dialogs
from benchmarks.worker import Worker
from hast_jax.core import runtime
from hast_jax.core.console import say
from hast_jax.core.files import local_path, read_json
from hast_jax.tfds_builders.source_folder import dialog_files

CONFIG = "hacan_hast"
# Keeping every word gives the sample about as large a vocabulary as all of VisDial has.
ALL_WORDS = "--config.data.min_word_count=1"
STAGE_ONE = "--config.model.reranker=False", "--config.joint.epochs=0"
Measure = tuple[str, ...]  # It is a phase or "evaluate", then a config and its overrides.


class Group(NamedTuple):
    """Measures of ours, and the forms of the starter that they are compared with."""

    task: str
    in_turns: dict[str, Measure]
    alone: dict[str, Measure]
    forms: tuple[str, ...] = ("starter", "tuned")
    starter_batch_sizes: tuple[int, ...] = (8, 32)
    flags: tuple[str, ...] = ()


GROUPS = {
    "train": Group(
        "train",
        in_turns={
            "supervised": ("supervised", CONFIG),
            "hast, k = 5": ("hast", CONFIG),
            "late fusion": ("supervised", "late_fusion"),
            "two stages": ("joint", "synergistic"),
        },
        alone={
            "supervised, bfloat16": ("supervised", CONFIG, "--config.model.precision=bfloat16"),
            "hast, k = 99": ("hast", CONFIG, "--config.hast.top_k=99"),
            "hciae, hast": ("hast", "hciae_hast"),
            "hacan, two stages, hast": ("hast", "hacan_synergistic"),
        },
    ),
    "evaluate": Group(
        "evaluate",
        in_turns={
            "hacan": ("evaluate", CONFIG),
            "two stages": ("evaluate", "synergistic", "--config.data.val_limit=512"),
        },
        alone={},
    ),
    "generative_train": Group(
        "train",
        in_turns={"stage one": ("supervised", "synergistic_generative")},
        alone={"two stages": ("joint", "synergistic_generative")},
        forms=("generative",),
        flags=(ALL_WORDS,),
    ),
    "generative_evaluate": Group(
        "evaluate",
        in_turns={"stage one": ("evaluate", "synergistic_generative", *STAGE_ONE)},
        alone={"two stages": ("evaluate", "synergistic_generative")},
        forms=("generative",),
        starter_batch_sizes=(1, 2),  # Its logits take 0.9 GB for each dialog.
        flags=(ALL_WORDS,),
    ),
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


def beside_starter(group: Group, flags: list[str], arguments: argparse.Namespace) -> Results:
    """Each of our measures also gets its rate over that of each form of the starter."""
    turns, dialogs = arguments.turns, arguments.scratch / "starter_dialogs.npz"
    flags = [*flags, *group.flags]
    experiment = hast_jax.Experiment(CONFIG, overrides=flags)
    split = experiment.phase.split if group.task == "train" else experiment.val
    write_starter_dialogs(split, (2 * turns + 1) * max(group.starter_batch_sizes), dialogs)

    def ours(task: str, config: str, *more: str) -> Command:
        return [sys.executable, "-m", "benchmarks.ours", task, config, *flags, *more]

    def at_better_batch_size(form: str) -> Command:
        program = arguments.starter_python, "-m", "benchmarks.starter", form, group.task
        rates = {}
        for size in group.starter_batch_sizes:
            name, command = f"{form}, batch {size}", (*program, arguments.starter, size, dialogs)
            results.update(take_turns({name: command}, 1))
            rates[command] = results[name]["dialogs_per_second"]
        return max(rates, key=rates.__getitem__)

    results: Results = {}
    peers = {form: at_better_batch_size(form) for form in group.forms}
    results |= take_turns({name: ours(*own) for name, own in group.in_turns.items()} | peers, turns)
    for name, measure in group.alone.items():
        results |= take_turns({name: ours(*measure)}, min(turns, 2))
    for name, form in itertools.product(group.in_turns | group.alone, group.forms):
        rates = results[name]["dialogs_per_second"], results[form]["dialogs_per_second"]
        results[name][f"over {form}"] = rates[0] / rates[1]
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--source_dir", required=True, type=local_path, help="VisDial train and val dialogs")
    add("--starter", required=True, type=local_path, help="a checkout of the starter")
    add("--starter_python", required=True, type=local_path, help="has torch, numpy and pyyaml")
    add("--scratch", required=True, type=local_path, help="takes 300 kB for each dialog")
    add("--turns", type=int, default=5)
    parts = [*GROUPS, "commands"]
    add("--only", nargs="+", choices=parts, default=parts, help="by default, all")
    arguments = parser.parse_args()
    scratch = arguments.scratch

    runtime.ask_for_huge_pages()  # for the starter's processes too
    # The sides share a GPU, so none may reserve most of its memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    runtime.configure()
    write_random_features(arguments.source_dir, scratch / "features")
    source_dir = arguments.source_dir
    flags = data_flags(source_dir=source_dir, features=scratch / "features", data_dir=scratch)
    for name in arguments.only:
        if name in GROUPS:
            results = beside_starter(GROUPS[name], flags, arguments)
        else:
            results = through_commands(flags, source_dir, scratch)
        print(json.dumps({name: results}, indent=2), flush=True)


if __name__ == "__main__":
    main()
