import json
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hast_jax.core.padding import NONE
from hast_jax.errors import UserError
from hast_jax.tfds_builders.visdial_files import read_dialogs
from tests.samples import OPTIONS, dialog_file, write_json


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "dialogs.json"


def assert_holds(source, content):
    data = content["data"]
    assert (source.questions, source.answers) == (data["questions"], data["answers"])
    assert source.captions == [dialog["caption"] for dialog in data["dialogs"]]
    for dialog, record in zip(source.dialogs, data["dialogs"], strict=True):
        rounds = zip(dialog.questions, dialog.answers, dialog.options, dialog.targets, strict=True)
        assert dialog.image_id == record["image_id"]
        assert record["dialog"] == [
            {"question": q, "answer": a, "answer_options": list(o[o != NONE]), "gt_index": t}
            for q, a, o, t in rounds
        ]


@given(
    seed=st.integers(0, 99),
    caption=st.text(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    layout=st.fixed_dictionaries(
        {
            "indent": st.sampled_from([None, "\t"]),
            "sort_keys": st.booleans(),
            "ensure_ascii": st.booleans(),
        }
    ),
    spell_number=st.sampled_from([int, float, str]),
)
def test_any_way_of_saving_reads_the_same(path, seed, caption, encoding, layout, spell_number):
    content = dialog_file(range(3), seed)
    content["data"]["dialogs"][0]["caption"] = caption
    respelled = json.loads(json.dumps(content), parse_int=spell_number)
    path.write_bytes(json.dumps(respelled, **layout).replace("\n", "\r\n").encode(encoding))
    assert_holds(read_dialogs(path), content)


def zipped(path, content):
    with zipfile.ZipFile(path.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("folder/visdial.json", json.dumps(content))
        archive.writestr("__MACOSX/folder/._visdial.json", "\0")
    return path.with_suffix(".zip")


def test_a_zip_made_on_a_mac(path):
    assert_holds(read_dialogs(zipped(path, dialog_file([4]))), dialog_file([4]))


@given(st.floats(0, 1, exclude_max=True), st.sampled_from([write_json, zipped]))
def test_a_file_cut_anywhere_says_so(path, fraction, save):
    saved = save(path, dialog_file([4]))
    content = saved.read_bytes()
    saved.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(UserError, match=f"{saved.name} is cut off"):
        read_dialogs(saved)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=4,
)


@given(st.data(), json_values)
def test_any_value_anywhere_is_read_or_refused_by_name(path, data, value):
    content = dialog_file([4])
    dialog = content["data"]["dialogs"][0]
    holder = data.draw(st.sampled_from([content, content["data"], dialog, *dialog["dialog"]]))
    holder[data.draw(st.sampled_from(sorted(holder)))] = value
    try:
        outcome = read_dialogs(write_json(path, content)).dialogs[0].options.shape
    except UserError as error:
        outcome = str(error).partition(": ")[0]
    assert outcome in [(4, OPTIONS), str(path)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"question": 20}, 'image 5: round 2: "question" must be a whole number from 0 to 19'),
        ({"question": -1}, '"question" must be'),
        ({"answer": None}, '"answer" is missing'),
        ({"answer_options": [0, 40]}, '"answer_options" must list whole numbers from 0 to 39'),
        ({"answer_options": [0.5]}, '"answer_options" must list'),
        ({"answer": 1, "answer_options": [1, 2], "gt_index": 1}, '"gt_index" points at answer 2'),
        ({"gt_index": 3}, '"gt_index" must be a whole number from 0 to 2'),
        ({"gt_index": None}, 'image 5: round 2 has no "gt_index"'),
    ],
)
def test_an_inconsistent_round_is_named(path, change, message):
    content = dialog_file([4, 5])
    content["data"]["dialogs"][1]["dialog"][1].update(change)
    with pytest.raises(UserError, match=message):
        read_dialogs(write_json(path, content))


def test_an_image_with_two_dialogs_is_refused(path):
    with pytest.raises(UserError, match="image 4: it has two dialogs"):
        read_dialogs(write_json(path, dialog_file([4, 4])))


@pytest.mark.parametrize("key", ["gt_relevance", "relevance"])
def test_dense_labels_join_by_image_and_round(path, key):
    dense = write_json(
        path.with_name("dense.json"), [{"image_id": 5, "round_id": 2, key: [0, 0.5, 1]}]
    )
    without, annotated = read_dialogs(write_json(path, dialog_file([4, 5])), dense).dialogs
    assert (len(without.dense_rounds), annotated.dense_rounds.tolist()) == (0, [1])
    np.testing.assert_array_equal(annotated.relevances, [[0, 0.5, 1] + [0] * (OPTIONS - 3)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"round_id": 0}, '"round_id" must be a whole number from 1 to 3'),
        ({"gt_relevance": [1]}, "for each of 3 options"),
        ({}, "annotated twice"),
    ],
)
def test_dense_labels_that_do_not_fit_are_named(path, change, message):
    record = {"image_id": 5, "round_id": 2, "gt_relevance": [0, 0.5, 1]}
    dense = write_json(path.with_name("dense.json"), [record, record | change])
    with pytest.raises(UserError, match=message):
        read_dialogs(write_json(path, dialog_file([4, 5])), dense)
