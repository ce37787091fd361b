"""Writes the feature file so that a kill at any moment costs only the latest photos.

HDF5 does not survive a crash, so nothing is appended to it. Results gather in a folder beside the
output, as parts that each appear in one step. The HDF5 file is then laid out whole, and each part
is deleted once its features are safely inside.
"""

import contextlib
import functools
import json
import shutil
from pathlib import Path

import h5py
import numpy as np

from hast_jax.core.files import atomically, read_json
from hast_jax.core.image_names import Names
from hast_jax.core.storage import locked
from hast_jax.errors import UserError
from hast_jax.extraction.backbone import Backbone
from hast_jax.extraction.feature_file import (
    Job,
    Rows,
    ends_of,
    lay_out,
    move_features,
    part_name,
    read_part,
    require_same,
    taken,
)

# One name serves every draft, so that a kill leaves at most one behind.
_atomically = functools.partial(atomically, draft_name="draft")


class NoReadablePhotoError(UserError):
    """There is nothing to write."""


class PartialOutput:
    """The work folder of one output. Only one process at a time can enter it."""

    def __init__(self, output: Path, job: Job) -> None:
        self._output, self._job = output, job
        self._folder = output.with_name(f"{output.name}.partial")
        self._assembly = self._folder / "assembly"

    def __enter__(self) -> PartialOutput:
        in_use = f"Another extract is writing {self._output}. Wait for it."
        with contextlib.ExitStack() as stack:
            stack.enter_context(locked(self._folder, in_use))
            if self._has_work():
                require_same(self._job, read_json(self._folder / "job.json"), self._folder)
            else:
                with _atomically(self._folder / "job.json") as draft:
                    draft.write_text(json.dumps(self._job))
            self._unlock = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._has_work():
            shutil.rmtree(self._folder, ignore_errors=True)
        self._unlock.close()

    def _has_work(self) -> bool:
        return self._assembly.exists() or bool(self._parts())

    def _parts(self) -> list[Path]:
        return sorted(self._folder.glob("*.npz"))

    def saved(self, photos: int) -> int:
        """Returns how many of the job's photos need no more work."""
        return photos if self._assembly.exists() else self._ends()[0]

    def _ends(self) -> tuple[int, int]:
        parts = self._parts()
        return ends_of(parts[-1]) if parts else (0, 0)

    def save(self, rows: Rows) -> None:
        photos, readable = self._ends()
        readable += len(rows.image_id)
        photos += len(rows.image_id) + len(rows.unreadable)
        path = self._folder / part_name(photos, readable)
        with _atomically(path) as draft, draft.open("wb") as file:
            np.savez(file, **rows._asdict())

    def finish(self, backbone: Backbone, names: Names) -> None:
        """Gives the output its name."""
        if not self._assembly.exists():
            self._refuse_empty()
            with _atomically(self._assembly) as draft, h5py.File(draft, "w") as file:
                lay_out(file, self._parts(), backbone, names)
                file.attrs.update(self._job)
        with h5py.File(self._assembly, "r") as file:
            start = file["features"].id.get_offset()
        for part in self._parts():
            move_features(part, self._assembly, start)
        if self._output.exists():
            raise taken(self._output, "appeared during the extraction")
        self._assembly.rename(self._output)

    def _refuse_empty(self) -> None:
        if not self._ends()[1]:
            file, reason = read_part(self._parts()[0], "unreadable")[0]
            shutil.rmtree(self._folder)
            raise NoReadablePhotoError(
                f"None of the images can be read: {file} is {reason}. Replace them."
            )
