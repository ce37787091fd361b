"""The LMDB databases of visdial-bert, GST and VD-PCR, with a pickle under each image's id."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lmdb

from hast_jax.core.files import refuse_other_kinds
from hast_jax.core.pickles import read_pickle
from hast_jax.errors import UserError, error_context
from hast_jax.tfds_builders.feature_files import Image
from hast_jax.tfds_builders.layouts.encoded import EncodedImage
from hast_jax.tfds_builders.layouts.indexed import Entry, IndexedFile
from hast_jax.tfds_builders.records import field

_DATA = "data.mdb"
_FIELDS = "image_w", "image_h", "num_boxes", "boxes", "features"
# What has been read counts as the process's memory until the database is closed.
_IMAGES_AT_ONCE = 128


class LmdbFile(IndexedFile):
    @classmethod
    def stored_in(cls, path: Path) -> list[Path]:
        return [path / _DATA if path.is_dir() else path]

    @classmethod
    def entries(cls, path: Path) -> Iterator[Entry]:
        keys = [key for key in _keys(path) if key != b"keys"]
        for key, row in zip(keys, _rows(path, keys), strict=True):
            with error_context(f"{path}: image {(name := key.decode(errors='replace'))}"):
                yield Entry(name, row.regions, row.width(), key.hex())

    def images(self, rows: slice) -> Iterator[Image]:
        keys = list(map(bytes.fromhex, self.places[rows]))
        for image_id, row in zip(
            self.image_ids[rows].tolist(), _rows(self.path, keys), strict=True
        ):
            with error_context(self.path):
                yield row.image(image_id)


def is_lmdb(path: Path) -> bool:
    return (path / _DATA).is_file() or (path.is_file() and path.suffix in (".lmdb", ".mdb"))


def _keys(path: Path) -> Iterator[bytes]:
    start = b""
    while True:
        with _opened(path) as database:
            if not (cursor := database.cursor()).set_range(start):
                return
            block = list(itertools.islice(cursor.iternext(values=False), _IMAGES_AT_ONCE))
        yield from block
        start = block[-1] + b"\0"


def _rows(path: Path, keys: list[bytes]) -> Iterator[EncodedImage]:
    for block in itertools.batched(keys, _IMAGES_AT_ONCE, strict=False):
        with _opened(path) as database:
            for key in block:
                with error_context(f"{path}: image {key.decode(errors='replace')}"):
                    record = read_pickle(database.get(key))
                    row = EncodedImage.of(*(field(record, name) for name in _FIELDS))
                yield row


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    [data] = LmdbFile.stored_in(path)
    try:
        with lmdb.open(str(data), subdir=False, readonly=True, lock=False) as environment:
            # Reading past the end of a mapped file would kill the process.
            needed = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
            if (size := data.stat().st_size) < needed:
                raise UserError(
                    f"{data} has {size:,} bytes, and its header speaks of {needed:,}. Either its "
                    "transfer stopped early, or records were deleted from it. For the latter, "
                    "make a compact copy with `mdb_copy -c`."
                )
            with environment.begin() as transaction:
                yield transaction
    except lmdb.Error as error:
        refuse_other_kinds(data, "an LMDB database")
        raise UserError(f"{data} cannot be read as an LMDB database ({error}).") from error
