"""Tells what a file really is, so that an intact file of another kind is never called damaged."""

import gzip
from pathlib import Path
from typing import IO, Any

ARRAY, HDF5, UTF_16 = "a NumPy array", "an HDF5 file", "UTF-16 text"
ZIP, GZIP = "a zip archive or an Excel workbook", "a gzip archive"
_BUFFER_BYTES = 2**22  # It holds several lines of a TSV file of features.
_SIGNATURES: dict[str, bytes | tuple[bytes, ...]] = {
    ARRAY: b"\x93NUMPY",
    ZIP: b"PK\x03\x04",
    HDF5: b"\x89HDF",
    GZIP: b"\x1f\x8b",
    "a pickle": (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"),
    UTF_16: (b"\xff\xfe", b"\xfe\xff"),
    "an old Office document": b"\xd0\xcf\x11\xe0",
    "a web page": (b"<!DOCTYPE", b"<!doctype", b"<html", b"<HTML"),
    "a Git LFS pointer to the real file": b"version https://git-lfs",
}


def kind_of(path: Any) -> str:
    """Returns a phrase such as "a web page", or nothing if the file's start is not known."""
    with path.open("rb") as file:
        start = file.read(64).lstrip()
    return next((kind for kind, own in _SIGNATURES.items() if start.startswith(own)), "")


def open_unpacked(path: Path) -> IO[bytes] | gzip.GzipFile:
    """Goes by the content, since browsers unpack a download and leave its name at `.gz`."""
    return gzip.open(path) if kind_of(path) == GZIP else path.open("rb", buffering=_BUFFER_BYTES)
