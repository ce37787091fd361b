"""Reading and writing JSON."""

import json
import os
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hast_jax.errors import MissingFileError, UserError


def local_path(text: str) -> Path:
    """An absolute path. A URL is refused, since it would quietly become a local folder."""
    if "://" in text:
        raise UserError(f"{text} is not a local path. Mount or copy it first.")
    return Path(os.path.abspath(os.path.expanduser(text)))


def require_file(path: Path) -> None:
    if not path.is_file():
        raise MissingFileError(f"{path} does not exist, or is not a file.")


def cut_off(path: Path, problem: object) -> UserError:
    return UserError(f"{path} is cut off or damaged ({problem}). Download or copy it again.")


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """A JSON file, or the one inside a zip."""
    require_file(path)
    try:
        content = _json_in_zip(path) if path.suffix.lower() == ".zip" else path.read_bytes()
        return json.loads(content, object_hook=object_hook)
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is cut off, or not UTF-8 ({error}).") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is cut off, or not valid JSON ({error}).") from error
    except (EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise cut_off(path, error) from error


def _json_in_zip(path: Path) -> bytes:
    with zipfile.ZipFile(path) as archive:
        names = zip_members(archive, ".json")
        if len(names) != 1:
            raise UserError(f"{path} must hold one JSON file, but holds {len(names)}.")
        return archive.read(names[0])


def zip_members(archive: zipfile.ZipFile, ending: str) -> list[str]:
    """Names with that ending, without the hidden twins that macOS adds."""
    names = archive.namelist()
    return [name for name in names if name.endswith(ending) and Path(name).name[0] != "."]


def write_text(path: Path, text: str) -> None:
    """Replaces the file in one step, so that an interruption leaves the old one whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(value, indent=indent) + "\n")
