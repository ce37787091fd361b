"""Writes the rows of `run_groups.grouped` as Markdown, LaTeX or CSV."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

_TITLES = {"error": "Error", "mean_rank": "Mean rank", "stage_one.mrr": "Stage one's MRR"}
_LATEX_WORDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum"}
_LATEX_WORDS |= {"<": "textless", ">": "textgreater", "|": "textbar"}

type Rows = Sequence[dict[str, Any]]
type Cells = Sequence[Sequence[str]]  # The first line is the header.


def title_of(metric: str) -> str:
    return _TITLES.get(metric, metric.upper())


def rounded(value: float, metric: str) -> str:
    return f"{value:.{2 if metric == 'mean_rank' else 4}f}"


def cells(rows: Rows, keys: Sequence[str]) -> list[list[str]]:
    """Returns the header and each row, rounded for a reader."""

    def cell(row: dict[str, Any], key: str) -> str:
        values = (own for own in row["metrics"].get(key, {}).values() if own is not None)
        return " ± ".join(rounded(own, key) for own in values)

    lines = [[row["name"], str(len(row["runs"])), *(cell(row, k) for k in keys)] for row in rows]
    return [["Runs", "Seeds", *map(title_of, keys)], *lines]


def as_markdown(table: Cells) -> str:
    def escaped(text: str) -> str:
        # An underscore inside a word starts no emphasis.
        return re.sub(r"[\\|*`<&\[~]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))

    header, *lines = (f"| {' | '.join(map(escaped, own))} |\n" for own in table)
    return "".join([header, "|---|", "---:|" * (len(table[0]) - 1), "\n", *lines])


def as_latex(table: Cells) -> str:
    spelt = {own: f"\\{word}{{}}" for own, word in _LATEX_WORDS.items()}
    spelt |= {own: f"\\{own}" for own in "&%$#_{}"} | {"±": "$\\pm$", "[": "{[}", "*": "{*}"}
    escapes = str.maketrans(spelt)
    header, *lines = (
        " & ".join(cell.translate(escapes) for cell in own) + " \\\\" for own in table
    )
    begin = f"\\begin{{tabular}}{{l{'r' * (len(table[0]) - 1)}}}"
    return "\n".join([begin, header, "\\hline", *lines, "\\end{tabular}\n"])


def as_csv(rows: Rows, keys: Sequence[str]) -> str:
    columns = [(key, part) for key in keys for part in ("mean", "deviation")]
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["name", "seeds", *map("_".join, columns)])
    for row in rows:
        # A spreadsheet would run a name that starts as a formula does.
        name = "'" * row["name"].startswith(tuple("=+-@\t\r")) + row["name"]
        figures = (row["metrics"].get(key, {}).get(part) for key, part in columns)
        writer.writerow([name, len(row["runs"]), *figures])
    return text.getvalue()
