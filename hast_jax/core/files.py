"""Reading and writing JSON and lines."""

import contextlib
import gzip
import itertools
import json
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from hast_jax.core import limits
from hast_jax.core.file_kinds import GZIP, UTF_16, ZIP, kind_of, open_unpacked
from hast_jax.core.problems import Problems
from hast_jax.errors import MissingFileError, UserError

BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_START_BYTES, _BLOCK = 2**16, 2**24
_MOST_BLOCKS = limits.JSON_BYTES // _BLOCK + 1
# Where a JSON text is cut, at most the start of one number, word or escape is left unread.
_UNFINISHED = re.compile(r"[\w\\.+-]{0,12}\s*")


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


def refuse_other_kinds(path: Any, wanted: str, *allowed: str) -> None:
    """Names a file's true kind, if that is why it cannot be read as the `wanted` one."""
    if (kind := kind_of(path)) not in ("", *allowed):
        raise UserError(f"{path} is {kind}, but {wanted} is needed.")


def cannot_write(path: Any, error: OSError) -> UserError:
    return UserError(f"Cannot write {path}: {error.strerror}. What was saved before is intact.")


def read_json(path: Any, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """Reads a JSON file, which may be gzipped or the only one inside a zip."""
    require_file(path)
    try:
        return json.loads(_json_bytes(path), object_hook=object_hook)
    except (ValueError, RecursionError) as error:
        refuse_other_kinds(path, "a JSON file", ZIP, GZIP, UTF_16)
        raise UserError(f"{path} {_json_fault(error)}.") from error
    except (EOFError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error) as error:
        raise cut_off(path, error) from error


def _json_fault(error: Exception) -> str:
    """Tells a text that ends too early from one that is whole but wrong."""
    if isinstance(error, UnicodeDecodeError):
        cut = error.end == len(error.object)
        return "is cut off" if cut else f"is not UTF-8 text ({error.reason} at byte {error.start})"
    if not isinstance(error, json.JSONDecodeError):
        return f"is not valid JSON ({error})"
    if error.msg == "Extra data":
        return "holds more than one JSON value"
    unfinished = _UNFINISHED.fullmatch(error.doc, error.pos) or "Unterminated" in error.msg
    line = f"line {error.lineno}, " * (error.lineno > 1)
    fault = "is cut off" if unfinished else "is not valid JSON"
    return f"{fault} ({line}column {error.colno}: {error.msg.removesuffix(' at')})"


def _json_bytes(path: Any) -> bytes:
    if in_bucket(path):
        return path.read_bytes()
    if (kind := kind_of(path)) != ZIP:
        _require_json_size(path, os.path.getsize(path))
        if kind != GZIP:
            return path.read_bytes()
        with gzip.open(path) as file:
            content = b"".join(itertools.islice(iter(lambda: file.read(_BLOCK), b""), _MOST_BLOCKS))
        _require_json_size(path, len(content))
        return content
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
    with open_unpacked(path) as file:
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


def start_of(path: Path) -> bytes:
    """Returns the first of a file's ASCII characters, in any encoding that JSON allows."""
    require_file(path)
    with contextlib.suppress(EOFError, gzip.BadGzipFile, zlib.error), open_unpacked(path) as file:
        return file.read(_START_BYTES).translate(None, BYTE_ORDER_MARK + b"\xfe\xff\0").lstrip()
    return b""


def read_json_records(path: Path, problems: Problems) -> Iterator[tuple[str, Any]]:
    """Yields the place and value of each entry of a JSON list, or else of each line."""
    if (start := start_of(path)).startswith(b"["):
        yield from ((f"record {number}", own) for number, own in enumerate(read_json(path), 1))
        return
    refuse_other_kinds(path, "a file of JSON records in UTF-8", GZIP)
    if re.match(rb"{\s*\n", start):
        raise UserError(f"{path} must be a JSON list, or have each record on one line.")
    for number, _, line in read_lines(path):
        values = []
        with problems.at(place := f"line {number}"):
            try:
                values.append((place, json.loads(line)))
            except (ValueError, RecursionError) as error:
                raise UserError(f"it {_json_fault(error)}.") from error
        yield from values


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
    draft = path.parent / (draft_name or f".{path.name}.{os.getpid()}")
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
