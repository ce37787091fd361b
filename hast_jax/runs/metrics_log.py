"""`metrics.jsonl` and TensorBoard."""

import json
from typing import Any

from etils import epath
from tensorboardX import SummaryWriter

from hast_jax.core import hosts
from hast_jax.core.files import cannot_write, in_bucket, write_text
from hast_jax.core.tallies import generated_label
from hast_jax.errors import UserError


def read_log(folder: epath.Path) -> list[dict[str, Any]]:
    path = folder / "metrics.jsonl"
    # What follows the last line break was cut off by a crash.
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    try:
        entries = [json.loads(line) for line in lines if line.strip()]
        return sorted(entries, key=lambda entry: int(entry["step"]))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} has a damaged line ({error}). Remove it.") from error


class MetricsLog:
    """Continues after `step`. Later entries go, since those steps are about to be repeated."""

    def __init__(self, folder: epath.Path, step: int, generated: bool) -> None:
        self._path, self._generated, self._board = folder / "metrics.jsonl", generated, None
        if hosts.is_lead():
            self._lines = [f"{json.dumps(e)}\n" for e in read_log(folder) if e["step"] <= step]
            write_text(self._path, "".join(self._lines))
            self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)

    def write(self, step: int, phase: str, values: dict[str, Any]) -> None:
        if self._board is None:
            return
        entry = {"step": step, "phase": phase, **values, **generated_label(self._generated)}
        self._append(f"{json.dumps(entry)}\n")
        section = f"{phase}_on_generated_data" if self._generated else phase
        for name, value in values.items():
            self._board.add_scalar(f"{section}/{name.replace('@', '_at_')}", value, step)
        if not in_bucket(self._path):
            self._board.flush()

    def flush(self) -> None:
        """In a bucket the log is uploaded whole, and so only this often."""
        if self._board is not None and in_bucket(self._path):
            write_text(self._path, "".join(self._lines))
            self._board.flush()

    def close(self) -> None:
        if self._board is not None:
            self._board.close()

    def _append(self, line: str) -> None:
        if in_bucket(self._path):
            self._lines.append(line)
            return
        try:
            with self._path.open("a") as file:
                file.write(line)
        except OSError as error:
            raise cannot_write(self._path, error) from error
