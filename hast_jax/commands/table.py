"""`table`: the scores of many runs, with their mean and deviation over seeds."""

import argparse
from typing import Any

from hast_jax.core.streams import write_output
from hast_jax.runs.run_groups import METRICS, grouped
from hast_jax.runs.table_formats import as_csv, as_latex, as_markdown, cells


def run(arguments: argparse.Namespace) -> dict[str, Any] | None:
    rows = grouped(arguments.workdir, arguments.evaluation)
    if arguments.format == "json":
        return {"evaluation": arguments.evaluation, "groups": rows}
    keys = [key for key in METRICS if any(key in row["metrics"] for row in rows)]
    if arguments.format == "csv":
        write_output(as_csv(rows, keys))
    else:
        write_output((as_latex if arguments.format == "latex" else as_markdown)(cells(rows, keys)))
    return None
