"""The page itself. It has no script and loads nothing."""

from typing import Any

import jinja2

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
