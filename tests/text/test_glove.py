import gzip
import zipfile

import pytest

from hast_jax.data.glove import read_glove
from hast_jax.errors import UserError
from hast_jax.text.tokenizer import Tokenizer

VOCABULARY = Tokenizer.from_counts({"dog": 3, "unk": 2, "café": 1}, 1)
LINES = "dog 1 2\ncat 3 4\ndog house 5 6\ncafé -1e-1 0\nunk 7 8\n"


def read(path):
    vectors = read_glove(path, VOCABULARY, 2)
    return {VOCABULARY.words[index]: vector.tolist() for index, vector in vectors.items()}


@pytest.mark.parametrize(
    "text",
    [LINES, "\ufeff" + LINES.replace("\n", " \r\n\r\n"), f"5 2\n{LINES}", LINES.replace(" ", "\t")],
)
def test_plain_and_zipped(tmp_path, text):
    (tmp_path / "glove.txt").write_bytes(text.encode())
    with zipfile.ZipFile(tmp_path / "glove.zip", "w") as archive:
        archive.writestr("glove.6B.1d.txt", "dog 9\n")
        archive.writestr("glove.6B.2d.txt", text)
    expected = {"dog": [1, 2], "café": pytest.approx([-0.1, 0]), "unk": [7, 8]}
    assert read(tmp_path / "glove.txt") == expected
    assert read(tmp_path / "glove.zip") == expected
    for content in (gzip.compress(text.encode()), text.encode()):
        (tmp_path / "glove.txt.gz").write_bytes(content)
        assert read(tmp_path / "glove.txt.gz") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dog 1 2 3\n", "3 numbers after its word, but model.embedding_size is 2"),
        ("dog 1 2\ncat 3", "cut off.*line 2"),
        ("dog 1 nan\n", "line 1 holds something other than numbers"),
        ("cat 1 2\n", "no word of the vocabulary"),
    ],
)
def test_bad_files(tmp_path, text, message):
    (tmp_path / "glove.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        read(tmp_path / "glove.txt")
