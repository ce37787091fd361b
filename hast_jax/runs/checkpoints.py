"""Which checkpoints a phase keeps. Every host makes every call."""

import shutil
from typing import Any

import jax
import numpy as np
from etils import epath

from hast_jax.core import hosts
from hast_jax.core.console import say
from hast_jax.errors import UserError
from hast_jax.core.files import in_bucket
from hast_jax.models.network import Params
from hast_jax.runs.checkpoint_files import (
    read_checkpoint,
    read_notes,
    readable,
    saved_steps,
    write_checkpoint,
)
from hast_jax.training.steps import TrainState

LATEST_KEPT = 2
_SPARE_BYTES = 2**21


class Checkpoints:
    """A checkpoint lies in `KIND/STEP`, where steps count from the start of the phase.

    The kind `latest` holds what resuming needs. The others hold weights alone, and one step each.
    """

    def __init__(self, folder: epath.Path) -> None:
        self.folder = folder

    def steps(self, kind: str) -> list[int]:
        return saved_steps(self.folder / kind)

    def step(self, kind: str) -> int:
        """Returns the step of the newest checkpoint of that kind, or 0 if there is none."""
        return max(self.steps(kind), default=0)

    def notes(self, kind: str) -> dict[str, Any]:
        """Returns what was saved beside the newest checkpoint of that kind."""
        return read_notes(self._path(kind, self.step(kind)))

    def save_latest(self, step: int, state: TrainState, **notes: Any) -> None:
        self._save("latest", step, state._asdict(), notes)
        self._discard("latest", self.steps("latest")[:-LATEST_KEPT])

    def save_params(self, kind: str, step: int, params: Params, **notes: Any) -> None:
        """Replaces the checkpoint of that kind."""
        # A repeated step can score otherwise on an accelerator.
        self._discard(kind, [step] if step in self.steps(kind) else [])
        self._save(kind, step, {"params": params}, notes)
        self._discard(kind, [other for other in self.steps(kind) if other != step])

    def restore_state(self, like: TrainState) -> TrainState:
        return TrainState(**self._restore("latest", like._asdict()))

    def restore_params(self, kind: str) -> Params:
        return self._restore(kind, {"params": None})["params"]

    def resume(self, like: TrainState) -> TrainState:
        """The latest state. A damaged one moves to `damaged_STEP`, if there is one before it."""
        *earlier, latest = self.steps("latest")
        try:
            return self.restore_state(like)
        except UserError as error:
            if not earlier:
                raise UserError(f"{error} Delete it, and the phase starts anew.") from error
            hosts.wait_for_all()
            if hosts.is_lead():
                target = self.folder / f"damaged_{latest}"
                target.rmtree(missing_ok=True)
                self._path("latest", latest).rename(target)
                say(f"{error} It is now {target}, and step {earlier[-1]} takes its place.")
            hosts.wait_for_all()
            return self.restore_state(like)

    def _path(self, kind: str, step: int) -> epath.Path:
        return self.folder / kind / str(step)

    def _save(self, kind: str, step: int, items: dict[str, Any], notes: dict[str, Any]) -> None:
        """Reads the checkpoint back, so that no sound one is discarded for an unreadable one."""
        items = jax.device_get(items)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(items)):
            raise FloatingPointError("the weights are not finite")
        try:
            self._require_room(sum(leaf.nbytes for leaf in jax.tree.leaves(items)))
            write_checkpoint(self.folder / kind, step, items, notes)
        except Exception as error:  # Orbax and TensorStore have no common type.
            raise self._cannot_save(kind, step, str(error)) from error
        problem = ""
        try:
            read_checkpoint(self._path(kind, step), items)
        except Exception as error:
            problem = str(error) or type(error).__name__
        if hosts.highest([bool(problem)])[0]:
            self._discard(kind, [step])
            reason = f"it cannot be read back ({problem or 'on another host'})"
            raise self._cannot_save(kind, step, reason)

    def _cannot_save(self, kind: str, step: int, reason: str) -> UserError:
        return UserError(
            f"Cannot save {self._path(kind, step)}: {reason[:300]}. Earlier checkpoints are "
            "intact, and the same command goes on from them."
        )

    def _require_room(self, size: int) -> None:
        """Orbax meets a full disk with pages of tracebacks."""
        if not in_bucket(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            if hosts.highest([shutil.disk_usage(self.folder).free < size + _SPARE_BYTES])[0]:
                raise OSError(
                    f"the disk is full; make room for {(size + _SPARE_BYTES) / 1e6:.0f} MB"
                )

    def _discard(self, kind: str, steps: list[int]) -> None:
        """First so that they no longer count, since a half-deleted one would pass for whole."""
        hosts.wait_for_all()
        for step in steps if hosts.is_lead() else []:
            path, discarded = self._path(kind, step), self.folder / "discarded"
            if in_bucket(path):
                (path / "commit_success.txt").unlink()
            else:
                discarded.rmtree(missing_ok=True)
                path = path.rename(discarded)
            path.rmtree()
        hosts.wait_for_all()

    def _restore(self, kind: str, like: dict[str, Any]) -> dict[str, Any]:
        path = self._path(kind, self.step(kind))
        try:
            with readable(path) as source:
                return read_checkpoint(source, like)
        except MemoryError:
            raise
        except Exception as error:  # Orbax raises bare exceptions for unreadable arrays.
            raise UserError(f"The checkpoint {path} is damaged ({str(error)[:200]}).") from error
