"""A phase's checkpoints: the only use of Orbax."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from hast_jax.errors import UserError
from hast_jax.files import read_json
from hast_jax.models.ranker import Params
from hast_jax.training.steps import TrainState


class Checkpoints:
    """`latest/STEP` holds what resuming needs and `best/STEP` the weights with the best val score.

    Steps count from the start of the phase.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def step(self, kind: str) -> int:
        """The step of the "latest" or the "best" checkpoint, or 0 if there is none."""
        folder = self.folder / kind
        steps = ocp.utils.checkpoint_steps(folder) if folder.exists() else []
        return max(steps, key=self._best_score if kind == "best" else None, default=0)

    def save_latest(self, step: int, state: TrainState) -> None:
        self._save("latest", step, state._asdict(), ocp.checkpoint_managers.LatestN(2))

    def save_if_best(self, step: int, params: Params, score: float) -> None:
        best = self.step("best")
        if best and self._best_score(best) >= score:
            return
        if best == step:  # A repeated step can score otherwise on an accelerator.
            shutil.rmtree(self.folder / "best" / str(step))
        self._save("best", step, {"params": params}, None, score)
        for worse in set(ocp.utils.checkpoint_steps(self.folder / "best")) - {step}:
            with self._manager("best") as manager:
                manager.delete(worse)

    def restore_state(self, like: TrainState) -> TrainState:
        return TrainState(**self._restore("latest", like._asdict()))

    def restore_params(self, kind: str) -> Params:
        return self._restore(kind, {"params": None})["params"]

    def _best_score(self, step: int) -> float:
        return read_json(self.folder / "best" / str(step) / "val" / "metadata")["score"]

    def _save(
        self, kind: str, step: int, items: dict[str, Any], keep: Any, score: float | None = None
    ) -> None:
        items = jax.device_get(items)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(items)):
            raise FloatingPointError("the weights are not finite")
        parts = {name: ocp.args.StandardSave(item) for name, item in items.items()}
        if score is not None:
            parts["val"] = ocp.args.JsonSave({"score": score})
        with self._manager(kind, preservation_policy=keep, cleanup_tmp_directories=True) as manager:
            manager.save(step, args=ocp.args.Composite(**parts), force=True)

    def _restore(self, kind: str, like: dict[str, Any]) -> dict[str, Any]:
        step = self.step(kind)
        like = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), like)
        parts = {name: ocp.args.StandardRestore(item) for name, item in like.items()}
        try:
            with self._manager(kind, read_only=True) as manager:
                return dict(manager.restore(step, args=ocp.args.Composite(**parts)))
        except Exception as error:  # Orbax raises bare exceptions for unreadable arrays.
            raise UserError(
                f"The checkpoint {self.folder / kind / str(step)} is damaged "
                f"({str(error)[:200]}). Restore it, or move it away to use an earlier one."
            ) from error

    @contextlib.contextmanager
    def _manager(self, kind: str, **options: Any) -> Iterator[ocp.CheckpointManager]:
        settings = ocp.CheckpointManagerOptions(enable_async_checkpointing=False, **options)
        with ocp.CheckpointManager(self.folder / kind, options=settings) as manager:
            yield manager
