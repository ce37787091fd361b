"""The TSV files of bottom-up attention, with its six columns, GST's seven or LXMERT's ten."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from hast_jax.core.files import read_lines
from hast_jax.errors import UserError, error_context
from hast_jax.tfds_builders.feature_files import Image
from hast_jax.tfds_builders.layouts.encoded import EncodedImage, damaged
from hast_jax.tfds_builders.layouts.indexed import Entry, IndexedFile

# By a line's number of columns, these hold the width, height, box count, boxes and features.
_COLUMNS = {6: (1, 2, 3, 4, 5), 7: (1, 2, 3, 4, 5), 10: (2, 1, 7, 8, 9)}
_SHORTEST_REAL_LINE = 1000


class TsvFile(IndexedFile):
    @classmethod
    def entries(cls, path: Path) -> Iterator[Entry]:
        columns = 0
        for number, offset, line in read_lines(path):
            if not columns and line.startswith((b"image_id\t", b"img_id\t")):
                continue
            fields = _fields(line)
            with error_context(f"{path}: line {number}"):
                if len(fields) != (columns := columns or len(fields)):
                    raise damaged(f"it has {len(fields)} fields, not {columns}")
                row = _row(fields)
                name = fields[0].decode(errors="replace")
                yield Entry(name, row.regions, row.width(), [number, offset])

    def images(self, rows: slice) -> Iterator[Image]:
        lines = read_lines(self.path, self.places[rows][0][1])
        for (image_id, (number, _)), (*_, line) in zip(self.located(rows), lines, strict=False):
            with error_context(f"{self.path}: line {number}"):
                yield _row(_fields(line)).image(image_id)


def is_tsv(path: Path) -> bool:
    """Bottom-up attention's parts are named `*.tsv.0`, `*.tsv.1` and so on."""
    return ".tsv" in map(str.lower, path.suffixes)


def is_other_table(path: Path) -> bool:
    """Tells a table of labels from features, even from damaged ones."""
    try:
        return next(TsvFile.entries(path), None) is None
    except UserError:
        return all(
            len(own) < _SHORTEST_REAL_LINE for *_, own in itertools.islice(read_lines(path), 2)
        )


def _fields(line: bytes) -> list[bytes]:
    """On lines this long, `find` is many times faster than `split`."""
    tabs = [-1]
    while (tab := line.find(b"\t", tabs[-1] + 1)) >= 0:
        tabs.append(tab)
    return [line[a + 1 : b].strip(b' "') for a, b in itertools.pairwise([*tabs, len(line)])]


def _row(fields: list[bytes]) -> EncodedImage:
    if len(fields) not in _COLUMNS:
        raise UserError(
            f"it has {len(fields)} columns, but a TSV file of features has 6, 7 or 10. "
            "docs/data.md lists them."
        )
    width, height, regions, *arrays = (fields[own] for own in _COLUMNS[len(fields)])
    # Under Python 3, bottom-up attention's own script writes each array as b'...'.
    arrays = [own[2:-1] if own.startswith(b"b'") else own for own in arrays]
    return EncodedImage.of(width, height, regions, *arrays)
