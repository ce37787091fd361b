"""Trains every model and ablation at `:small` size, and rewrites the tables of `docs/results.md`.

After an interruption, the same command goes on.
"""

import argparse
import re
from collections.abc import Mapping
from pathlib import Path

from benchmarks.commands import data_flags
from benchmarks.result_tables import tables
from benchmarks.trial_runs import run_all
from benchmarks.trials import TRIALS
from hast_jax.core.console import say
from hast_jax.core.files import local_path, write_text

PAGE = Path(__file__).parents[1] / "docs" / "results.md"


def with_tables(page: str, by_name: Mapping[str, str]) -> str:
    """The table after each line `<!-- table: NAME -->` is replaced."""
    return re.sub(
        r"(<!-- table: (\w+) -->\n\n)(\|.*\n)*", lambda found: found[1] + by_name[found[2]], page
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--source_dir", required=True, type=local_path, help="train and val, with their features")
    add("--workdir", required=True, type=local_path, help="gets a run folder for each trial")
    add("--jobs", type=int, default=1, help="runs at a time, which divide the CPU cores")
    arguments = parser.parse_args()
    run_all(TRIALS, arguments.workdir, data_flags(source_dir=arguments.source_dir), arguments.jobs)
    write_text(PAGE, with_tables(PAGE.read_text(), tables(arguments.workdir)))
    say(f"Rewrote the tables of {PAGE}")


if __name__ == "__main__":
    main()
