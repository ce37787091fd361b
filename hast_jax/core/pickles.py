"""Reads pickles as plain data and arrays. No class or function that a pickle names is ever run."""

import collections
import functools
import io
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from hast_jax.errors import UserError


def read_pickle(content: bytes) -> Any:
    try:
        return _PlainUnpickler(io.BytesIO(content), encoding="latin1").load()
    except UserError:
        raise
    except Exception as error:  # The module documents no closed list of errors.
        raise UserError(f"it is not a whole pickle ({error!r:.100}).") from error


class _ArrayType:
    """Stands in for NumPy's dtype, whose pickled state could pass bytes off as objects."""

    def __init__(self, code: str, *_: object) -> None:
        self.numpy = np.dtype(code)
        if self.numpy.kind not in "biufSU":
            raise UserError(f"the pickle holds an array of {self.numpy}, and not of numbers.")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.numpy = self.numpy.newbyteorder(state[1])


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        if self.size:  # A second state would free memory that is still in use.
            raise UserError("the pickle sets an array twice.")
        version, shape, kind, column_major, content = state
        super().__setstate__((version, shape, kind.numpy, column_major, content))


def _as_bytes(text: str | bytes | bytearray = b"", _: str = "") -> bytes:
    """Python 2's bytes, and those of protocol 2, arrive as Latin-1 text."""
    return text.encode("latin1") if isinstance(text, str) else b"".join([text])


def _from_buffer(content: bytes, kind: _ArrayType, shape: Any, order: Any, axes: Any = None) -> Any:
    flat = np.frombuffer(_as_bytes(content), kind.numpy)
    array = (
        flat.reshape(shape, order=order) if axes is None else flat.reshape(shape).transpose(axes)
    )
    return array.view(_Array)


_STAND_INS: dict[str, Callable[..., Any]] = {
    "numpy.dtype": _ArrayType,
    "numpy.ndarray": tuple,  # It is only an argument of the next one.
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(0),
    "numpy.core.multiarray.scalar": lambda kind, raw: _from_buffer(raw, kind, (), "C").item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": _as_bytes,
    "__builtin__.bytes": _as_bytes,
    "collections.OrderedDict": collections.OrderedDict,
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_in = _STAND_INS.get(f"{module}.{name}".replace("numpy._core.", "numpy.core."))
        if not stand_in:
            raise UserError(
                f"the pickle names {module}.{name}, which was not run. "
                "Only plain data and NumPy arrays are read."
            )
        return functools.partial(stand_in)  # A pickle can set the attributes of what it is given.
