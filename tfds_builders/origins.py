"""Ties prepared data to the content of its source files."""

import dataclasses
import hashlib
import json
import time
from collections.abc import Sequence
from pathlib import Path

from hast_jax.files import require_file, write_text

# A file could change again within one tick of its clock, so a fresh one is not remembered.
_SETTLED_NANOSECONDS = 2 * 10**9


@dataclasses.dataclass(frozen=True)
class Origin:
    """Source files, and the SHA-256 of each."""

    files: Sequence[str]
    digests: Sequence[str]

    @classmethod
    def of(cls, files: Sequence[Path], data_dir: Path) -> "Origin":
        return cls([str(path) for path in files], [_file_digest(path, data_dir) for path in files])

    @property
    def digest(self) -> str:
        """Names what is prepared from them."""
        return short_digest(self.digests)

    @property
    def paths(self) -> list[Path]:
        return [Path(name) for name in self.files]


def short_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _file_digest(path: Path, data_dir: Path) -> str:
    """SHA-256, read anew only when the file's size, inode or times have changed."""
    require_file(path)
    status = path.stat()
    # The change time is there because copying tools restore the modification time.
    times = [status.st_mtime_ns, status.st_ctime_ns]
    stamp = short_digest([str(path.resolve()), status.st_size, status.st_ino, *times])
    memo = data_dir / "hast_jax" / "digests" / stamp
    if memo.exists():
        return memo.read_text()
    settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NANOSECONDS
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if settled:
        write_text(memo, digest)
    return digest
