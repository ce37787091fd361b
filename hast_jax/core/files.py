"""Reading and writing JSON and lines."""

import contextlib
import gzip
import itertools
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from hast_jax.core import limits
from hast_jax.errors import MissingFileError, UserError

BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def in_bucket(place: str | os.PathLike[str]) -> bool:
    return os.fspath(place).startswith("gs://")


def local_path(text: str) -> Path:
    """Returns an absolute path. A URL is refused, since it would quietly become a local folder."""
    if "://" in text:
        raise UserError(f"{text} is not a local path. Mount or copy it first.")
    return Path(os.path.abspath(os.path.expanduser(text)))


def require_file(path: Any) -> None:
    if not path.is_file():
        raise MissingFileError(f"{path} does not exist, or is not a file.")


def cut_off(path: Path, problem: object) -> UserError:
    return UserError(f"{path} is cut off or damaged ({problem}). Download or copy it again.")


def cannot_write(path: Any, error: OSError) -> UserError:
    return UserError(f"Cannot write {path}: {error.strerror}. What was saved before is intact.")


def read_json(path: Any, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """Reads a JSON file, or the one inside a zip."""
    require_file(path)
    try:
        return json.loads(_json_bytes(path), object_hook=object_hook)
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is cut off, or not UTF-8 ({error}).") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is cut off, or not valid JSON ({error}).") from error
    except (EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise cut_off(path, error) from error


def _json_bytes(path: Any) -> bytes:
    if path.suffix.lower() != ".zip":
        if not in_bucket(path):
            _require_json_size(path, os.path.getsize(path))
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        names = zip_members(archive, ".json")
        if len(names) != 1:
            raise UserError(f"{path} must hold one JSON file, but holds {len(names)}.")
        _require_json_size(path, archive.getinfo(names[0]).file_size)
        return archive.read(names[0])


def _require_json_size(path: Path, size: int) -> None:
    limits.require_at_most(size, limits.JSON_BYTES, f"bytes of JSON in {path}")


def read_lines(path: Path, start: int = 0) -> Iterator[tuple[int, int, bytes]]:
    """Yields the number, offset and bytes of each line that is not blank, from offset `start`."""
    require_file(path)
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as file:
        file.seek(start)
        for number in itertools.count(1):
            try:
                line = file.readline(limits.LINE_BYTES + 1)
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise cut_off(path, f"line {number}: {error}") from error
            if not line:
                return
            if len(line) > limits.LINE_BYTES:
                raise UserError(
                    f"{path}: line {number} is past the limit of {limits.LINE_BYTES:,} bytes."
                )
            if content := line.removeprefix(BYTE_ORDER_MARK).strip():
                yield number, start, content
            start += len(line)


def read_json_lines(path: Path) -> Iterator[tuple[str, Any]]:
    """Yields each line's place for messages, and its value. The file may be gzipped."""
    for number, _, line in read_lines(path):
        place = f"{path}: line {number}"
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", error)
            raise UserError(f"{place} is cut off, or not JSON in UTF-8 ({problem}).") from error
        yield place, value


def zip_members(archive: zipfile.ZipFile, ending: str) -> list[str]:
    """Names with that ending, without the hidden twins that macOS adds."""
    names = archive.namelist()
    return [name for name in names if name.endswith(ending) and Path(name).name[0] != "."]


def write_bytes(path: Any, content: bytes) -> None:
    """Replaces the file in one step, so that an interruption leaves the old one whole."""
    if in_bucket(path):  # There an upload is one step.
        path.write_bytes(content)
        return
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with atomically(path) as draft:
            draft.write_bytes(content)
    except OSError as error:
        raise cannot_write(path, error) from error


@contextlib.contextmanager
def atomically(path: Path, draft_name: str = "") -> Iterator[Path]:
    """Yields a place to write. What is written reaches the disk before it gets the name."""
    draft = path.with_name(draft_name or f".{path.name}.{os.getpid()}")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Any, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))


def write_json(path: Any, value: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(value, indent=indent) + "\n")
