import json
from pathlib import Path

import numpy as np
import pytest

from hast_jax.tfds_builders.feature_files import Image
from hast_jax.tfds_builders.image_features import ImageFeatures
from tests.samples import write_h5

NAMES = ["dog", "caf\N{LATIN SMALL LETTER E WITH ACUTE}", "cat"]
EXPECTED = {7: ["cat", "dog"], 5: [NAMES[1]]}


def write(folder, **changes):
    """The second image's first region is padding, and so is its class."""
    features = np.ones((2, 2, 3))
    features[1, 0] = 0
    datasets = {"classes": [[2, 0], [-1, 1]], "class_names": NAMES, **changes}
    return write_h5(folder / "train.h5", image_id=[7, 5], features=features, **datasets)


def prepared(folder):
    images = ImageFeatures(source_dir=folder, data_dir=folder / "prepared")
    images.prepare()
    return images


def classes_of(images):
    return {image_id: images.classes(image_id) for image_id in EXPECTED}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"class_names": np.array([name.encode() for name in NAMES])},
        {"classes": np.array([[2, 0], [np.nan, 1]], np.float32)},
    ],
)
def test_each_real_region_keeps_its_class_name(tmp_path, changes):
    write(tmp_path, **changes)
    prepared(tmp_path)
    assert classes_of(prepared(tmp_path)) == EXPECTED


@pytest.mark.parametrize(
    "changes",
    [
        {"classes": [[3, 1], [1, 2]]},
        {"classes": [[0.5, 0], [0, 1]]},
        {"classes": [0, 1]},
        {"class_names": [1, 2, 3]},
    ],
)
def test_classes_that_do_not_fit_their_names_are_mentioned_and_not_read(tmp_path, capsys, changes):
    path = write(tmp_path, **changes)
    assert not prepared(tmp_path).has_classes
    assert capsys.readouterr().err.count(f"No class names are read from {path}") == 1


def test_features_that_were_prepared_without_classes_get_them_from_their_file(tmp_path):
    path = write(tmp_path)
    images = prepared(tmp_path)
    folder, place = (
        Path(images.data_dir),
        {"origin": images.origin, "data_dir": tmp_path / "prepared"},
    )
    arrays, values = (
        dict(np.load(folder / "metadata.npz")),
        json.loads((folder / "metadata.json").read_text()),
    )
    del arrays["classes"], values["class_names"]
    np.savez(folder / "metadata.npz", **arrays)
    (folder / "metadata.json").write_text(json.dumps(values))
    original = path.read_bytes()
    write(tmp_path, classes=[[0, 0], [0, 0]])
    assert not ImageFeatures(**place).has_classes

    path.write_bytes(original)
    assert classes_of(ImageFeatures(**place)) == EXPECTED
    path.unlink()
    assert classes_of(ImageFeatures(**place)) == EXPECTED


@pytest.mark.parametrize(
    ("boxes", "size", "expected"),
    [
        ([[0.1, 0.2, 0.5, 1.0]], [640, 480], [[0.1, 0.2, 0.5, 1.0]]),
        ([[64, 96, 320, 480]], [640, 480], [[0.1, 0.2, 0.5, 1.0]]),
        ([[0, 0, 50, 200], [10, 20, 100, 40]], [], [[0, 0, 0.5, 1], [0.1, 0.1, 1, 0.2]]),
    ],
)
def test_boxes_in_pixels_are_scaled_by_the_image_or_by_their_extent(boxes, size, expected):
    image = Image(0, np.ones((len(boxes), 1)), np.array(boxes), np.array(size))
    np.testing.assert_allclose(image.unit_boxes(), expected, atol=1e-6)
