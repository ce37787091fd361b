"""Checked access to HDF5 files, which three layouts use."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import h5py

from hast_jax.core.file_kinds import HDF5
from hast_jax.core.files import cut_off, refuse_other_kinds, require_file
from hast_jax.errors import UserError, error_context

_SIGNATURE_BYTES = 8


@contextlib.contextmanager
def opened(path: Path) -> Iterator[h5py.File]:
    require_file(path)
    try:
        with h5py.File(path, "r", locking=False) as file, error_context(path):
            yield file
    except PermissionError:
        raise
    except OSError as error:
        wanted = "a feature file (docs/data.md lists the layouts)"
        refuse_other_kinds(path, wanted, HDF5)
        if os.path.getsize(path) >= _SIGNATURE_BYTES and not h5py.is_hdf5(path):
            raise UserError(f"{path} is not HDF5, and {wanted} is needed.") from error
        raise cut_off(path, error) from error


def dataset(file: h5py.File, name: str, kinds: str = "fiub") -> h5py.Dataset:
    found = file.get(name)
    if not isinstance(found, h5py.Dataset) or not found.shape:
        raise UserError(f'"{name}" is missing; the file holds {", ".join(list(file)[:8])}.')
    if found.dtype.kind not in kinds:
        raise UserError(f'"{name}" must hold numbers.')
    return found
