"""Reads the run folders of earlier releases as today's. Nothing here writes to a run.

To change what a run folder stores, append a step to `_STEPS`. That raises the format version. A
folder gets the new version on disk only when training goes on in it. A new config key needs no
step if its default is what older runs did.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import optax

from hast_jax.errors import UserError

Documents = dict[str, Any]  # The content of each of a run's JSON files, by the file's name.


def _from_format_1(documents: Documents) -> None:
    # A stopped run must go on with the batches that it would have had, and keep its part of val.
    documents["run.json"] |= {"trains_in_file_order": True, "divides_val_by_photo": False}


# A step may meet files that it has already changed, if a crash interrupted their rewriting.
_STEPS: tuple[Callable[[Documents], None], ...] = (_from_format_1,)
FORMAT_VERSION = 1 + len(_STEPS)


def require_readable(header: Any, run: object) -> None:
    version = header.get("format_version") if isinstance(header, dict) else None
    if type(version) is not int or not 1 <= version <= FORMAT_VERSION:
        raise UserError(
            f"{run} has format version {version}, but this hast_jax reads 1 to {FORMAT_VERSION}. "
            "Upgrade hast_jax."
        )


def migrate(documents: Documents) -> None:
    for step in _STEPS[documents["run.json"]["format_version"] - 1 :]:
        step(documents)


def notes_from_format_1(
    score: float, phase: str, metric: str, stages: int, log: Iterable[Mapping[str, Any]]
) -> dict[str, Any]:
    """Returns the epoch and val metrics of a best checkpoint that noted one score alone.

    The others are in the line of the log with that score. A resumed run has checkpoints of both
    formats, so this is no step of `migrate`.
    """
    if phase == "dense" and isinstance(score, int):  # Val had no NDCG, so the score is the step.
        return {"val": [{}] * stages}
    name = "ndcg" if phase == "dense" else metric
    value = -score if name == "error" else score
    for line in log:
        if line["phase"] == phase and line.get(f"val_{name}") == value:
            val = [
                {key.removeprefix(prefix): line[key] for key in line if key.startswith(prefix)}
                for prefix in ("val_stage_one_", "val_")[-stages:]
            ]
            return {"epoch": line["epoch"], "val": val}
    return {"val": [*[{}] * (stages - 1), {name: value}]}


def optimizer_of_format_1(params: Any) -> Any:
    """Returns the shapes in which Adam's state was saved. Its arrays are in today's order."""
    return jax.eval_shape(optax.scale_by_adam().init, params)
