import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hast_jax.errors import UserError
from hast_jax.tfds_builders.layouts.finding import split_label
from hast_jax.tfds_builders.layouts.h5 import H5File
from tests.samples import write_h5


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "features.h5"


def read(path):
    images = H5File.open(path).images(slice(None))
    return {image.image_id: image.in_half_precision().features.tolist() for image in images}


@given(
    counts=st.lists(st.integers(0, 4), min_size=1, max_size=5),
    width=st.integers(1, 6),
    id_name=st.sampled_from(["image_id", "image_ids"]),
    id_type=st.sampled_from([np.int32, np.float32, bytes]),
    feature_type=st.sampled_from([np.float16, np.float32, np.float64, ">f4"]),
    counted=st.booleans(),
)
def test_padded_layouts_give_the_real_regions(
    path, counts, width, id_name, id_type, feature_type, counted
):
    ids = 581_929 - np.arange(len(counts))
    features = np.random.default_rng(0).integers(1, 99, (len(counts), 4, width)) / 4
    expected = {
        i: rows[:count].tolist() for i, rows, count in zip(ids, features, counts, strict=True)
    }
    datasets = {id_name: ids.astype(id_type)}
    if counted:
        datasets["num_boxes"] = counts
    else:
        features[np.arange(4) >= np.array(counts)[:, None]] = 0
    assert read(write_h5(path, features=features.astype(feature_type), **datasets)) == expected


def test_one_vector_an_image_is_one_region(path):
    assert read(write_h5(path, image_id=[7], features=[[1.0, 2.0]])) == {7: [[1, 2]]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": [1, 2]}, "for 2 image ids"),
        ({"image_id": [1.5]}, "whole numbers"),
        ({"num_boxes": [3]}, "between 0 and the 2 regions"),
        ({"boxes": np.ones((1, 3, 4))}, "for 2 regions"),
        ({"features": np.ones((1, 2, 2, 2))}, "regions x width or a grid"),
    ],
)
def test_inconsistent_files(path, change, message):
    write_h5(path, **{"image_id": [7], "features": np.ones((1, 2, 3)), **change})
    with pytest.raises(UserError, match=f"features.h5: .*{message}"):
        read(path)


@pytest.mark.parametrize("shape", [(512, 49), (64, 36), (768, 50), (2048, 36)])
def test_a_width_that_may_come_before_the_regions_must_be_stated(path, shape):
    features = np.random.default_rng(0).integers(1, 99, (1, *shape))
    with pytest.raises(UserError, match=f"may be {shape[1]} regions of width {shape[0]}"):
        read(write_h5(path, image_id=[7], features=features))
    with h5py.File(path, "a") as file:
        file.attrs["channels_first"] = True
    assert read(path) == {7: features[0].T.tolist()}
    write_h5(path, image_id=[7], features=features, boxes=np.ones((1, shape[1], 4)))
    assert read(path) == {7: features[0].T.tolist()}


def test_many_narrow_regions_are_read_once_the_file_tells(path):
    features = np.random.default_rng(0).integers(1, 99, (1, 196, 64))
    expected = {7: features[0].tolist()}
    for telling in ({"boxes": np.ones((1, 196, 4))}, {"num_boxes": [196]}):
        assert read(write_h5(path, image_id=[7], features=features, **telling)) == expected
    with h5py.File(write_h5(path, image_id=[7], features=features), "a") as file:
        file.attrs["channels_first"] = False
    assert read(path) == expected


@given(st.floats(0, 1, exclude_max=True))
def test_a_file_cut_anywhere_says_so(path, fraction):
    content = write_h5(path, image_id=[7], features=np.ones((1, 20, 30))).read_bytes()
    path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(UserError, match="is cut off"):
        read(path)


@pytest.mark.parametrize(
    ("name", "attribute", "label"),
    [
        ("features_faster_rcnn_x101_val.h5", "", "val"),
        ("trainval_resnet101.h5", "", "train"),
        ("val2014_obj36.h5", "", "train"),
        ("karpathy_test_resnet101.h5", "", "train"),
        ("VisualDialog_test2018.h5", "", "test"),
        ("latest_retrieval.h5", "", None),
        ("val.h5", "train", "train"),
    ],
)
def test_which_split_a_file_is_for(tmp_path, name, attribute, label):
    with h5py.File(tmp_path / name, "w") as file:
        file.attrs["split"] = attribute
    assert split_label(tmp_path / name) == label
