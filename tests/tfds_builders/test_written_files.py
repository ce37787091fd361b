"""Own dialogs as CSV, JSON lines or a JSON list, saved in the ways that people save them."""

import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hast_jax.errors import UserError
from hast_jax.tfds_builders.visdial_files import read_dialogs


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("written")


def read(path, content=None):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    source = read_dialogs(path)
    return [
        (
            *key,
            caption,
            [(source.questions[q], source.answers[a]) for q, a in zip(*dialog[1:3], strict=True)],
        )
        for key, caption, dialog in zip(source.keys, source.captions, source.dialogs, strict=True)
    ]


texts = st.text(st.sampled_from("ab ,;\t\"'é猫\n"), min_size=1).map(lambda own: f"x{own}y")


@given(
    question=texts,
    delimiter=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    above=st.sampled_from(["", "\ufeff", "sep=;\n", "Our holiday,,\n\n"]),
    headings=st.sampled_from([["image", "question", "answer"], [" Photo", "Question ", "ANSWER"]]),
    second_image=st.sampled_from(["a.jpg", ""]),
)
def test_any_way_of_saving_a_sheet_reads_the_same(
    folder, question, delimiter, ending, quoting, above, headings, second_image
):
    rows = [
        ["a.jpg", question, "3"],
        [second_image, "and?", "no"],
        [""] * 3,
        ["007", "is it", "no"],
    ]
    writer = csv.writer(
        text := io.StringIO(), delimiter=delimiter, lineterminator=ending, quoting=quoting
    )
    writer.writerows([*row, ""] for row in (headings, *rows))
    assert read(folder / "dialogs.csv", above + text.getvalue()) == [
        ("a.jpg", "", "", [(question, "3"), ("and?", "no")]),
        (7, "", "", [("is it", "no")]),
    ]


def test_a_sheet_may_be_sorted_and_hold_several_dialogs_of_a_photo(folder):
    sheet = "round,dialog,image,caption,question,answer\n"
    sheet += "2,1.0,a,,q2,no\n1,2,a,sea,q3,no\n1,1,a,hill,q1,yes"
    assert read(folder / "dialogs.csv", sheet) == [
        ("a", "1", "hill", [("q1", "yes"), ("q2", "no")]),
        ("a", "2", "sea", [("q3", "no")]),
    ]


def test_all_that_is_wrong_is_listed_at_once(folder):
    sheet = "image,question,answer\n,q,a\na,q,\na,,yes\nb,q,yes, very\nb,q,\n"
    with pytest.raises(UserError) as error:
        read(folder / "dialogs.csv", sheet)
    assert str(error.value).splitlines() == [
        f"{folder / 'dialogs.csv'} has 5 problems:",
        '  row 2: "image" is missing.',
        '  row 5: it has too many cells. Put a text with a "," in quotes.',
        '  row 3; row 6: "answer" is missing.',
        '  row 4: "question" is missing.',
    ]
    lines = '{"dialog": [{"question": "q"}]}\n{"image": 1, dialog}\n{"image": 2, "dialog": 3}'
    with pytest.raises(UserError) as error:
        read(folder / "dialogs.jsonl", lines)
    assert [own.partition(":")[0] for own in str(error.value).split("\n  ")[1:]] == [
        *("line 1", "line 1, round 1", "line 2", "line 3")
    ]
    assert "cut off" not in str(error.value)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "image,question,answer\na,café,no".encode("cp1252"), 'line 2 .* "CSV UTF-8"'),
        ("a.csv", "image,question,answer".encode("utf-16"), "is UTF-16 text"),
        ("a.xlsx", b"PK\x03\x04", 'an Excel workbook. Save it as "CSV UTF-8"'),
        ("a.csv", "image,query,answer\na,q,no", "no column question.* has: image, query, answer"),
        ("a.csv", 'image,question,answer\na,"q,no\nb,q,no', "row 2 has a quote"),
        ("a.csv", "image,photo,question,answer", "the columns image and photo"),
        ("a.csv", "image,caption,question,answer\na,x,q,no\na,y,q,yes", "several captions"),
        ("a.csv", "image,question,answer\na,q,no\n,q,yes\na,q,no", "row 4: image a is named again"),
        ("a.csv", "image,question,answer\n1.jpg,q,no\n1.png,q,yes", "both count as image 1"),
        ("a.jsonl", '{\n "image": 1,\n "dialog": []\n}', "each record on one line"),
        ("a.json", '{"data": {"questions": ["a",], "answers": []}}', "is not valid JSON"),
        ("a.json", "<!DOCTYPE html>", "is a web page"),
    ],
)
def test_a_file_that_cannot_be_read_gets_its_true_cause(folder, name, content, message):
    with pytest.raises(UserError, match=message):
        read(folder / name, content)


RECORDS = [
    {"image_id": "K21ZQ", "dialog": [{"question": "how many", "answer": 3}]},
    {"image": 5, "caption": "a boat", "dialog": [{"question": "how big", "answer": 2.5}]},
]
LINES = "".join(f"{json.dumps(own)}\n" for own in RECORDS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((name, LINES) for name in ("a.jsonl", "a.jsonl.gz", "a.json", "a.zip")),
        ("a.jsonl.gz", gzip.compress(LINES.encode())),
        *((name, json.dumps(RECORDS, indent=1)) for name in ("a.json", "a.jsonl")),
        ("a.json", json.dumps(RECORDS).encode("utf-16")),
    ],
)
def test_lines_and_lists_with_text_ids_numbers_and_no_caption(folder, name, content):
    assert read(folder / name, content) == [
        ("K21ZQ", "", "", [("how many", "3")]),
        (5, "", "a boat", [("how big", "2.5")]),
    ]


@given(st.permutations(range(5)))
def test_a_photos_dialogs_keep_their_names_and_options_in_any_order(folder, order):
    def lists(order):
        turns = [{"question": f"q{n % 4}", "answer": f"a{n % 4}"} for n in order]
        path = folder / "siblings.json"
        path.write_text(json.dumps([{"image": "a", "dialog": [own]} for own in turns]))
        source = read_dialogs(path)
        pairs = zip(source.keys, source.dialogs, strict=True)
        return {key: [source.answers[own] for own in dialog.options[0]] for key, dialog in pairs}

    assert lists(order) == lists(range(5)) and len(lists(order)) == 5
