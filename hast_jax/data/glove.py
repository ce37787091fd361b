"""Word vectors from a GloVe file."""

import contextlib
import gzip
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from hast_jax.core.file_kinds import GZIP, ZIP, kind_of, open_unpacked
from hast_jax.core.files import (
    BYTE_ORDER_MARK,
    cut_off,
    refuse_other_kinds,
    require_file,
    zip_members,
)
from hast_jax.errors import UserError
from hast_jax.text.tokenizer import Tokenizer
from hast_jax.tfds_builders.records import as_numbers


def read_glove(path: Path, tokenizer: Tokenizer, width: int) -> dict[int, np.ndarray]:
    """Returns the vectors of the vocabulary's words that the file has, by word id."""
    # Bytes throughout: the words of a large file need never be decoded.
    id_of = {
        word.encode(errors="surrogatepass"): index for index, word in enumerate(tokenizer.words)
    }
    vectors: dict[int, np.ndarray] = {}
    first = True
    if ".bin" in path.suffixes:
        raise UserError(f"{path} is in word2vec's binary format. Save the vectors as text.")
    with _opened(path, width) as file:
        for number, line in enumerate(file, start=1):
            line = line.removeprefix(BYTE_ORDER_MARK).rstrip().replace(b"\t", b" ")
            # The files of word2vec and fastText start with their word count and their width.
            if not line or (first and re.fullmatch(rb"\d+ \d+", line)):
                continue
            blanks = line.count(b" ")
            if first and blanks != width:
                raise UserError(
                    f"{path}: line {number} has {blanks} numbers after its word, "
                    f"but model.embedding_size is {width}."
                )
            first = False
            if blanks < width:
                raise cut_off(path, f"line {number} has {blanks} numbers, not {width}")
            # More blanks mean a token with blanks in it, which no vocabulary has.
            word, _, rest = line.partition(b" ")
            if blanks == width and word in id_of:
                vector = as_numbers(rest.split(b" "))
                if vector is None:
                    raise UserError(f"{path}: line {number} holds something other than numbers.")
                vectors.setdefault(id_of[word], vector.astype(np.float32))
    if not vectors:
        raise UserError(f"{path} has no word of the vocabulary. Is it a GloVe file?")
    return vectors


@contextlib.contextmanager
def _opened(path: Path, width: int) -> Iterator[Iterable[bytes]]:
    require_file(path)
    refuse_other_kinds(path, "a text file of word vectors in UTF-8", ZIP, GZIP)
    try:
        if kind_of(path) != ZIP:
            with open_unpacked(path) as file:
                yield file
            return
        with zipfile.ZipFile(path) as archive:
            names = zip_members(archive, f".{width}d.txt") or zip_members(archive, ".txt")
            if len(names) != 1:
                raise UserError(f"{path} must hold one file of {width}-wide vectors, not {names}.")
            with archive.open(names[0]) as member:
                yield member
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise cut_off(path, error) from error
