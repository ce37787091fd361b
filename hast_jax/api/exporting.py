"""Writes a run's model as a small folder to give away."""

import dataclasses
import os
from typing import Any

from hast_jax.core.console import say
from hast_jax.errors import UserError
from hast_jax.evaluation.results_folder import require_writable
from hast_jax.runs.exports import write_export
from hast_jax.runs.run_folder import RunFolder
from hast_jax.runs.trained_run import TrainedRun


def export(
    workdir: str | os.PathLike[str],
    output: str | os.PathLike[str],
    phase: str = "",
    checkpoint: str = "best",
) -> dict[str, Any]:
    """Writes the export into the new or empty folder `output`, and returns what it holds."""
    folder = RunFolder(output).path
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} exists and is not an empty folder. Give another --output.")
    require_writable(folder)
    trained = TrainedRun.load(workdir, phase, checkpoint)
    record = dataclasses.replace(trained.record, seen=trained.seen())
    # A generative model writes its answers, and so needs none from its training data.
    answers = RunFolder(workdir).answers() if trained.model.encodes_answers else []
    write_export(folder, record, answers, trained.params, trained.choice)
    if answers:
        say(f"The export holds the text of {len(answers):,} training answers, to chat with.")
    for key, name in record.settings.own_parts:
        if key.startswith("model."):
            say(f"It holds no code, so whoever opens it needs the module of {name} on PYTHONPATH.")
    return {"export": str(folder), **trained.choice.labels, "training_answers": len(answers)}
