"""Ties prepared data to the content of its source files."""

import dataclasses
import hashlib
import json
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hast_jax.core.console import progress
from hast_jax.core.files import read_json, require_file, write_json

# A file could change again within one tick of its clock, so a fresh one is not remembered.
_SETTLED_NANOSECONDS = 2 * 10**9
_FILES_AHEAD = 64


@dataclasses.dataclass(frozen=True)
class Origin:
    """Source files, and the SHA-256 of each."""

    files: Sequence[str]
    digests: Sequence[str]

    @classmethod
    def of(cls, files: Sequence[Path], data_dir: Path) -> Origin:
        return cls(list(map(str, files)), [content_digest(own, data_dir, [own]) for own in files])

    def among(
        self, paths: Sequence[Path], digests_of: Callable[[Path], Collection[str]]
    ) -> Origin | None:
        """Finds these files among `paths`, by their names and their digests."""
        by_name = {path.name: path for path in paths}
        found = [by_name[path.name] for path in self.paths if path.name in by_name]
        if len(found) < len(self.files):
            return None
        same = all(own in digests_of(path) for own, path in zip(self.digests, found, strict=True))
        return Origin(list(map(str, found)), self.digests) if same else None

    @property
    def digest(self) -> str:
        """Names what is prepared from them."""
        return short_digest(self.digests)

    @property
    def paths(self) -> list[Path]:
        return [Path(name) for name in self.files]


def short_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def content_digest(path: Path, data_dir: Path, stored_in: Sequence[Path]) -> str:
    """Returns a file's SHA-256, or a digest of the several files that `path` stands for."""

    def sha256_of_all(path: Path) -> str:
        with ThreadPoolExecutor() as pool:
            hashing = pool.map(file_digest, stored_in, buffersize=_FILES_AHEAD)
            digests = list(progress(hashing, f"hashing {path.name}", len(stored_in), unit="file"))
        return short_digest([path.name, [own.name for own in stored_in], digests])

    return remembered(
        file_digest if stored_in == [path] else sha256_of_all, path, data_dir, stored_in
    )


def remembered(
    read: Callable[[Path], Any], path: Path, data_dir: Path, stored_in: Sequence[Path] = ()
) -> Any:
    """Returns `read(path)` as JSON keeps it, and reads anew only once one of its files changes."""
    facts: list[object] = [read.__name__, str(path.resolve())]
    changed = 0
    for file in stored_in or [path]:
        require_file(file)
        status = file.stat()
        # The change time is there because copying tools restore the modification time.
        facts += [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]
        changed = max(changed, status.st_ctime_ns)
    stamp = short_digest(facts)
    memo = data_dir / "hast_jax" / "remembered" / stamp
    if memo.exists():
        return read_json(memo)
    settled = time.time_ns() - changed > _SETTLED_NANOSECONDS
    value = read(path)
    if settled:
        write_json(memo, value, indent=None)
    return value


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
