"""Writes and reads one checkpoint through Orbax, with a checksum for each of its items."""

import contextlib
import glob
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from hast_jax.core.files import in_bucket, read_json


def saved_steps(folder: epath.Path) -> list[int]:
    return sorted(ocp.utils.checkpoint_steps(folder)) if folder.exists() else []


def read_notes(path: epath.Path) -> dict[str, Any]:
    return read_json(path / "notes" / "metadata")


def write_checkpoint(
    folder: epath.Path, step: int, items: dict[str, Any], notes: dict[str, Any]
) -> None:
    parts = {name: ocp.args.StandardSave(item) for name, item in items.items()}
    parts["notes"] = ocp.args.JsonSave({name: checksum(items[name]) for name in items} | notes)
    options = ocp.CheckpointManagerOptions(
        enable_async_checkpointing=False, cleanup_tmp_directories=True
    )
    folder.mkdir(parents=True, exist_ok=True)
    with _plainly_named(folder) as plain, ocp.CheckpointManager(plain, options=options) as manager:
        manager.save(step, args=ocp.args.Composite(**parts), force=True)


def read_checkpoint(path: epath.Path, like: dict[str, Any]) -> dict[str, Any]:
    like = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), like)
    parts = {name: ocp.args.StandardRestore(item) for name, item in like.items()}
    reader = ocp.Checkpointer(ocp.CompositeCheckpointHandler())
    with _plainly_named(path.parent) as plain, reader:
        items = dict(reader.restore(plain / path.name, args=ocp.args.Composite(**parts)))
    checksums = read_notes(path)
    if any(checksum(items[name]) != checksums[name] for name in items):
        raise ValueError("its checksum differs")
    return items


@contextlib.contextmanager
def readable(path: epath.Path) -> Iterator[epath.Path]:
    """Yields the checkpoint, or a mended copy of one that release 0.1.0 left unmerged.

    That happened under a name such as `exp [v2]`. The first host's part holds all the arrays.
    """
    part = "ocdbt.process_0"
    unmerged = (path / "params" / part).exists() and not (path / "params/manifest.ocdbt").exists()
    if in_bucket(path) or not unmerged:
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(path).copy_into(scratch)
        for arrays in copy.glob(f"*/{part}"):
            shutil.copytree(arrays, arrays.parent, dirs_exist_ok=True)
        yield epath.Path(copy)


@contextlib.contextmanager
def _plainly_named(folder: epath.Path) -> Iterator[epath.Path]:
    """Yields the folder, or a link to it if the libraries would misread its name.

    Orbax globs the name without escaping it, and TensorStore takes a backslash for a slash.
    """
    if not (glob.has_magic(str(folder)) or "\\" in str(folder)):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        (link := Path(scratch, folder.name)).symlink_to(folder)
        yield epath.Path(link)


def checksum(tree: Any) -> int:
    """Orbax notices a file that is cut off, but not every changed byte."""
    return sum(zlib.crc32(np.ascontiguousarray(leaf).data) for leaf in jax.tree.leaves(tree))
