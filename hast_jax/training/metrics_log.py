"""`metrics.jsonl` and TensorBoard."""

import json
from pathlib import Path
from typing import Any

from tensorboardX import SummaryWriter

from hast_jax.errors import UserError
from hast_jax.evaluation.metrics import generated_label
from hast_jax.files import write_text


class MetricsLog:
    """Continues after `step`. Later entries go, since those steps are about to be repeated."""

    def __init__(self, folder: Path, step: int, generated: bool) -> None:
        self._path = folder / "metrics.jsonl"
        self._generated = generated
        write_text(self._path, "".join(f"{line}\n" for line in self._lines_up_to(step)))
        self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)

    def write(self, step: int, phase: str, values: dict[str, Any]) -> None:
        line = {"step": step, "phase": phase, **values, **generated_label(self._generated)}
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")
        section = f"{phase}_on_generated_data" if self._generated else phase
        for name, value in values.items():
            self._board.add_scalar(f"{section}/{name.replace('@', '_at_')}", value, step)
        self._board.flush()

    def close(self) -> None:
        self._board.close()

    def _lines_up_to(self, step: int) -> list[str]:
        if not self._path.exists():
            return []
        # What follows the last line break was cut off by a crash.
        lines = self._path.read_text(encoding="utf-8").split("\n")[:-1]
        try:
            return [line for line in lines if line.strip() and json.loads(line)["step"] <= step]
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self._path} has a damaged line ({error}). Remove it.") from error
