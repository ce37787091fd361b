"""The page itself. It has no script and loads nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import numpy as np

from hast_jax.recipes.settings import PHASES
from hast_jax.report.breakdown import MARGINS
from hast_jax.report.charts import Chart, line_chart
from hast_jax.tasks.probes import KINDS


def render(**content: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hast_jax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(kinds=KINDS, **content)


def is_report(content: bytes) -> bool:
    return b": hast_jax report</title>" in content


def learning_curves(log: Sequence[Mapping[str, Any]]) -> list[Chart]:
    def curve(title: str, key: str) -> Chart | None:
        lines = {
            phase: [
                (line["step"], line[key]) for line in log if line["phase"] == phase and key in line
            ]
            for phase in PHASES
        }
        return line_chart(title, "step", lines)

    titles = {
        "loss": "Training loss",
        "val_mrr": "Val MRR",
        "val_stage_one_mrr": "Val MRR of stage one",
        "val_ndcg": "Val NDCG",
        "val_error": "Val error",
        "advantage": "Mean advantage",
    }
    return list(filter(None, (curve(title, key) for key, title in titles.items())))


def loss_chart(curves: Mapping[float, np.ndarray]) -> Chart | None:
    lines = {f"τ = {t:g}": list(zip(MARGINS, curve, strict=True)) for t, curve in curves.items()}
    return line_chart("Cumulative share of the loss", "score less the true answer's", lines)
