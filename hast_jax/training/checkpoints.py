"""A phase's checkpoints: the only use of Orbax. Every host makes every call."""

import shutil
import zlib
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from hast_jax import hosts
from hast_jax.console import say
from hast_jax.errors import UserError
from hast_jax.files import in_bucket, read_json
from hast_jax.models.network import Params
from hast_jax.training.steps import TrainState

LATEST_KEPT = 2
_SPARE_BYTES = 2**21


class Checkpoints:
    """`latest/STEP` holds what resuming needs and `best/STEP` the weights with the best val score.

    Steps count from the start of the phase.
    """

    def __init__(self, folder: epath.Path) -> None:
        self.folder = folder

    def step(self, kind: str) -> int:
        """The step of the "latest" or the "best" checkpoint, or 0 if there is none."""
        return max(self._steps(kind), key=self._best_score if kind == "best" else None, default=0)

    def save_latest(self, step: int, state: TrainState) -> None:
        self._save("latest", step, state._asdict())
        self._discard("latest", self._steps("latest")[:-LATEST_KEPT])

    def save_if_best(self, step: int, params: Params, score: float) -> None:
        best = self.step("best")
        if not hosts.highest([hosts.is_lead() and (not best or score > self._best_score(best))])[0]:
            return
        # A repeated step can score otherwise on an accelerator.
        self._discard("best", [step] if step in self._steps("best") else [])
        self._save("best", step, {"params": params}, score=score)
        self._discard("best", [worse for worse in self._steps("best") if worse != step])

    def restore_state(self, like: TrainState) -> TrainState:
        return TrainState(**self._restore("latest", like._asdict()))

    def restore_params(self, kind: str) -> Params:
        return self._restore(kind, {"params": None})["params"]

    def resume(self, like: TrainState) -> TrainState:
        """The latest state. A damaged one moves to `damaged_STEP`, if there is one before it."""
        *earlier, latest = self._steps("latest")
        try:
            return self.restore_state(like)
        except UserError as error:
            if not earlier:
                raise UserError(f"{error} Delete it, and the phase starts anew.") from error
            hosts.wait_for_all()
            if hosts.is_lead():
                target = self.folder / f"damaged_{latest}"
                target.rmtree(missing_ok=True)
                (self.folder / "latest" / str(latest)).rename(target)
                say(f"{error} It is now {target}, and step {earlier[-1]} takes its place.")
            hosts.wait_for_all()
            return self.restore_state(like)

    def _steps(self, kind: str) -> list[int]:
        folder = self.folder / kind
        return sorted(ocp.utils.checkpoint_steps(folder)) if folder.exists() else []

    def _best_score(self, step: int) -> float:
        return self._notes("best", step)["score"]

    def _notes(self, kind: str, step: int) -> dict[str, Any]:
        return read_json(self.folder / kind / str(step) / "notes" / "metadata")

    def _save(self, kind: str, step: int, items: dict[str, Any], **notes: float) -> None:
        items = jax.device_get(items)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(items)):
            raise FloatingPointError("the weights are not finite")
        parts = {name: ocp.args.StandardSave(item) for name, item in items.items()}
        parts["notes"] = ocp.args.JsonSave({name: _checksum(items[name]) for name in items} | notes)
        options = ocp.CheckpointManagerOptions(
            enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        try:
            self._require_room(sum(leaf.nbytes for leaf in jax.tree.leaves(items)))
            with ocp.CheckpointManager(self.folder / kind, options=options) as manager:
                manager.save(step, args=ocp.args.Composite(**parts), force=True)
        except Exception as error:  # Orbax and TensorStore have no common type.
            raise UserError(
                f"Cannot save {self.folder / kind / str(step)}: {str(error)[:300]}. Earlier "
                "checkpoints are intact, and the same command goes on from them."
            ) from error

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
            path, discarded = self.folder / kind / str(step), self.folder / "discarded"
            if in_bucket(path):
                (path / "commit_success.txt").unlink()
            else:
                discarded.rmtree(missing_ok=True)
                path = path.rename(discarded)
            path.rmtree()
        hosts.wait_for_all()

    def _restore(self, kind: str, like: dict[str, Any]) -> dict[str, Any]:
        step = self.step(kind)
        like = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), like)
        parts = {name: ocp.args.StandardRestore(item) for name, item in like.items()}
        try:
            with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as reader:
                path = self.folder / kind / str(step)
                items = dict(reader.restore(path, args=ocp.args.Composite(**parts)))
            notes = self._notes(kind, step)
            if any(_checksum(items[name]) != notes[name] for name in items):
                raise ValueError("its checksum differs")
        except Exception as error:  # Orbax raises bare exceptions for unreadable arrays.
            raise UserError(
                f"The checkpoint {self.folder / kind / str(step)} is damaged ({str(error)[:200]})."
            ) from error
        return items


def _checksum(tree: Any) -> int:
    """Orbax notices a file that is cut off, but not every changed byte."""
    return sum(zlib.crc32(np.ascontiguousarray(leaf).data) for leaf in jax.tree.leaves(tree))
