"""Which checkpoints a phase keeps. Every host makes every call."""

import shutil
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from etils import epath

from hast_jax.core import hosts
from hast_jax.core.console import say
from hast_jax.core.files import in_bucket
from hast_jax.errors import CHANGED_CODE, UserError
from hast_jax.models.network import Params
from hast_jax.runs.checkpoint_files import (
    read_checkpoint,
    read_notes,
    readable,
    saved_steps,
    write_checkpoint,
)
from hast_jax.runs.migrations import optimizer_of_format_1

LATEST_KEPT = 2
_SPARE_BYTES = 2**21


class TrainState(NamedTuple):
    params: Params
    optimizer: optax.OptState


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
        self._save("latest", step, {"params": state.params, "moments": _arrays(state)}, notes)
        self._discard("latest", self.steps("latest")[:-LATEST_KEPT])

    def save_params(self, kind: str, step: int, params: Params, **notes: Any) -> None:
        """Replaces the checkpoint of that kind."""
        # A repeated step can score otherwise on an accelerator.
        self._discard(kind, [step] if step in self.steps(kind) else [])
        self._save(kind, step, {"params": params}, notes)
        self._discard(kind, [other for other in self.steps(kind) if other != step])

    def restore_state(self, like: TrainState) -> TrainState:
        """Any Optax state can be saved, since it goes as a list of arrays."""
        name = self._optimizer_item()
        arrays = _arrays(like) if name == "moments" else optimizer_of_format_1(like.params)
        items = self._restore("latest", {"params": like.params, name: arrays})
        structure: Any = jax.tree.structure(like.optimizer)
        leaves = jax.tree.leaves(items[name])[: structure.num_leaves]
        return TrainState(items["params"], structure.unflatten(leaves))

    def restore_params(self, kind: str) -> Params:
        return self._restore(kind, {"params": None})["params"]

    def resume(self, like: TrainState) -> TrainState:
        """Returns the latest state. A damaged one moves to `damaged_STEP` if another is left."""
        *earlier, latest = self.steps("latest")
        try:
            return self.restore_state(like)
        except UserError as error:
            if self._is_intact():
                raise UserError(f"{self._path('latest', latest)}: {CHANGED_CODE}") from error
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

    def _is_intact(self) -> bool:
        """Tells whether the latest state reads well in whatever shapes it was saved in."""
        try:
            return bool(self._restore("latest", {"params": None, self._optimizer_item(): None}))
        except UserError:
            return False

    def _optimizer_item(self) -> str:
        of_format_1 = (self._path("latest", self.step("latest")) / "optimizer").exists()
        return "optimizer" if of_format_1 else "moments"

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
        """Makes them stop counting first, since a half-deleted one would pass for whole."""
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


def _arrays(state: TrainState) -> list[Any]:
    # Orbax cannot save an empty list, which plain gradient descent would give.
    return jax.tree.leaves(state.optimizer) or [np.zeros(1)]
