"""A folder for a command's results, in which only files that hast-jax wrote are replaced."""

import hashlib
import json
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from hast_jax.core.console import say
from hast_jax.core.files import in_bucket, read_json, write_bytes, write_json
from hast_jax.errors import UserError

# This file lists the digests of the results that were written, by their names.
_RECEIPT = ".hast_jax_results.json"
_FILE_ENDINGS = (".json", ".jsonl", ".csv", ".txt", ".html", ".zip", ".npy", ".h5")


class _TakenError(UserError):
    """A file of someone else's has the name of a result."""


class _ReadOnlyError(UserError):
    """The folder cannot be written to."""


def require_writable(folder: epath.Path) -> None:
    """Refuses a folder that cannot be made or written to. It leaves no trace."""
    if in_bucket(folder):
        return
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise _ReadOnlyError(
            f"Cannot write in {nearest}: {error.strerror}. Give another --output."
        ) from error


class ResultsFolder:
    """Make it before the work, so that a folder which cannot serve is refused at once.

    Args:
        path: the folder, which need not exist.
        names: all the files that the command may write there.
    """

    def __init__(self, path: epath.Path, names: Sequence[str]) -> None:
        self.path, self._names = path, names
        if not path.is_dir() and (path.exists() or path.suffix.lower() in _FILE_ENDINGS):
            raise UserError(f"--output takes a folder for the results, and {path} names a file.")
        require_writable(path)
        self._own_files()

    @classmethod
    def in_run(cls, path: epath.Path, names: Sequence[str]) -> ResultsFolder | None:
        """Returns that folder of a run, or `NAME_new` if it holds files that must be kept."""
        try:
            return cls(path, names)
        except _ReadOnlyError as error:
            say(f"{error} This time the results are only printed.")
            return None
        except _TakenError:
            say(f"{path} keeps its files, which this hast-jax did not write as they are.")
            return cls.in_run(path.with_name(f"{path.name}_new"), names)

    def write(self, results: Mapping[str, Any], indent: Mapping[str, int]) -> None:
        """Writes each result as JSON or JSON lines, and removes the command's earlier results."""
        contents = {name: _encoded(name, own, indent.get(name)) for name, own in results.items()}
        old, new = self._own_files(), {name: [_digest(own)] for name, own in contents.items()}
        others = {name: own for name, own in self._receipt().items() if name not in self._names}
        # While the files are being replaced, either content counts as ours.
        both = {name: old.get(name, []) + new.get(name, []) for name in old | new}
        write_json(self.path / _RECEIPT, others | both)
        for name, content in contents.items():
            write_bytes(self.path / name, content)
        for name in old.keys() - new.keys():
            (self.path / name).unlink()
        write_json(self.path / _RECEIPT, others | new)

    def _own_files(self) -> dict[str, list[str]]:
        receipt, found = self._receipt(), {}
        for name in self._names:
            if (path := self.path / name).exists():
                found[name] = [_digest(path.read_bytes())]
                if found[name][0] not in receipt.get(name, []):
                    raise _TakenError(
                        f"{path} would be replaced, and this hast-jax did not write it as it is. "
                        "Move it away, or give another --output."
                    )
        return found

    def _receipt(self) -> dict[str, list[str]]:
        return read_json(self.path / _RECEIPT) if (self.path / _RECEIPT).exists() else {}


def _encoded(name: str, value: Any, indent: int | None) -> bytes:
    lines = value if name.endswith(".jsonl") else [value]
    return "".join(f"{json.dumps(own, indent=indent)}\n" for own in lines).encode()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
