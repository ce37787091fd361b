"""Trains every model and ablation at `:small` size, and rewrites the tables of `docs/results.md`.

After an interruption, the same command goes on.
"""

import argparse
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from benchmarks import gain_tables, paper_tables, published_tables, recipe_tables
from benchmarks.page_tables import Table
from benchmarks.trial_runs import run_all
from benchmarks.trials import TRIALS, Source, with_starts
from hast_jax.core.console import say
from hast_jax.core.files import local_path, write_text
from hast_jax.runs.table_formats import as_markdown

PAGE = Path(__file__).parents[1] / "docs" / "results.md"
TABLES = paper_tables.tables() | gain_tables.tables() | recipe_tables.tables()
TABLES |= published_tables.tables()
_SOURCE_FLAGS: dict[Source, str] = {
    "sample": "source_dir",
    "annotated": "dense_dir",
    "photos": "photos_dir",
}


def with_tables(page: str, by_name: Mapping[str, str]) -> str:
    """The table after each line `<!-- table: NAME -->` is replaced, if `by_name` has it."""
    return re.sub(
        r"(<!-- table: (\w+) -->\n\n)((?:\|.*\n)*)",
        lambda found: found[1] + by_name.get(found[2], found[3]),
        page,
    )


def _tables_with_data(names: Iterable[str], sources: Mapping[Source, Path]) -> dict[str, Table]:
    tables = {}
    for name in names:
        needed = {TRIALS[trial].source for trial in TABLES[name].trials}
        if lacking := [own for own, folder in sources.items() if own in needed and not folder]:
            say(f"The table {name} stays as it is, because it needs --{_SOURCE_FLAGS[lacking[0]]}.")
        else:
            tables[name] = TABLES[name]
    return tables


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--source_dir", required=True, type=local_path, help="train and val, with their features")
    add("--dense_dir", type=local_path, help="a val with dense labels, for the table dense")
    add("--photos_dir", type=local_path, help="a val with its photos, for the table photos")
    add("--workdir", required=True, type=local_path, help="gets a run folder for each trial")
    add("--jobs", type=int, default=1, help="runs at a time, which divide the CPU cores")
    add("--tables", nargs="+", choices=TABLES, default=TABLES, help="by default, all")
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    sources = {source: getattr(arguments, flag) for source, flag in _SOURCE_FLAGS.items()}
    tables = _tables_with_data(arguments.tables, sources)
    trials = with_starts(own for table in tables.values() for own in table.trials)
    finished = set()
    for trial in run_all(trials, arguments.workdir, sources, arguments.jobs):
        finished.add(trial)
        for name, table in tables.items():
            if trial in table.trials and finished.issuperset(table.trials):
                text = as_markdown(list(table.rows(arguments.workdir)))
                write_text(PAGE, with_tables(PAGE.read_text(), {name: text}))
                say(f"Rewrote the table {name} in {PAGE}")


if __name__ == "__main__":
    main()
