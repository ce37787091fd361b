"""Folders that may lie on a disk or in a Google Cloud Storage bucket."""

import contextlib
import fcntl
import glob
import io
import os
import shutil
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import fsspec.config
import numpy as np
from etils import epath

from hast_jax.core.console import say
from hast_jax.core.files import atomically, in_bucket, local_path, write_bytes
from hast_jax.errors import UserError


def stored_path(place: str | os.PathLike[str]) -> epath.Path:
    """Returns an absolute path, or a `gs://` address."""
    if not in_bucket(place):
        return epath.Path(local_path(os.fspath(place)))
    if glob.has_magic(os.fspath(place)):
        raise UserError(f"{place} has [, * or ?, which the bucket's client takes for a pattern.")
    if not find_spec("gcsfs"):
        raise UserError(f"{place} needs the gcs extra: pip install 'hast_jax[gcs]'.")
    # gcsfs would keep listings for ever, and never see what another host writes.
    for protocol in ("gcs", "gs"):
        fsspec.config.conf.setdefault(protocol, {})["use_listings_cache"] = False
    return epath.Path(place)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "hast_jax"


def cached_array(kind: str, digest: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Returns `compute()`, which runs only if the cache has no array of that kind and digest."""
    path = cache_folder() / kind / f"{digest}.npy"
    if not path.exists():
        np.save(saved := io.BytesIO(), array := compute())
        try:
            write_bytes(path, saved.getvalue())
        except (UserError, OSError) as error:
            say(f"The {kind.replace('_', ' ')} will be computed again next time. {error}")
            return array
    try:
        return np.load(path, mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise UserError(f"{path} is damaged ({error}). Delete it.") from error


def copy_files(source: Any, target: Any, last: str) -> None:
    """Copies a flat folder. The file `last` appears only once all the others are whole."""
    for name in sorted((path.name for path in source.iterdir()), key=last.__eq__):
        copy_file(source / name, target / name)


def copy_file(source: Any, target: Any) -> None:
    """Copies a file. Either side may lie in a bucket."""
    target.parent.mkdir(parents=True, exist_ok=True)
    # A bucket shows no object before its upload ends.
    whole = contextlib.nullcontext(target) if in_bucket(target) else atomically(Path(target))
    with whole as draft, source.open("rb") as reader, draft.open("wb") as writer:
        shutil.copyfileobj(reader, writer, 2**24)


@contextlib.contextmanager
def locked(folder: Any, refusal: str = "") -> Iterator[None]:
    """Keeps other processes out of a folder on a disk. Without a `refusal` they wait their turn.

    The lock dies with its process, and a folder that was made for it goes if it stays empty.
    """
    if in_bucket(folder):
        yield
        return
    made = not os.path.isdir(folder)
    os.makedirs(folder, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB * bool(refusal))
        except BlockingIOError as error:
            made = False
            raise UserError(refusal) from error
        except OSError:  # Some network file systems have no locks.
            pass
        yield
    finally:
        if made and os.path.isdir(folder) and not os.listdir(folder):
            os.rmdir(folder)
        os.close(descriptor)
