"""Samples of the real files, which the repository cannot hold."""

import json

import pytest

from hast_jax.errors import UserError
from hast_jax.tfds_builders.layouts.h5 import H5File
from hast_jax.tfds_builders.visdial_files import read_dialogs
from tests.command_line import training


def test_score_equals_the_challenge_starters_metrics(cli, real_data):
    official = real_data / "visdial_official"
    scored = cli.result(
        "score",
        *("--dialogs", official / "visdial_1.0_val.json"),
        *("--dense", official / "visdial_1.0_val_dense_annotations.json"),
        *("--ranks", real_data / "ranks" / "val_shortest_first.json"),
    )
    expected = json.loads((real_data / "ranks" / "val_shortest_first.expected.json").read_text())
    assert {name: scored[name] for name in expected} == pytest.approx(expected, rel=1e-6, abs=1e-6)


def test_a_model_without_images_evaluates_the_official_files(cli, real_data, source_dir, tmp_path):
    official = real_data / "visdial_official"
    cli.result(
        *training(tmp_path, source_dir, "data.features=none", "hast.epochs=0", "max_steps=1")
    )
    evaluate = "evaluate", "--workdir", tmp_path, "--source_dir", official, "--output", tmp_path
    val = cli.result(*evaluate)
    assert (val["rounds"], val["ndcg_rounds"]) == (970, 97)
    assert 0 < val["ndcg"] < 1

    cli.result(*evaluate, "--split", "test")
    submissions = tmp_path / "ranks.json", real_data / "ranks" / "test_vd_bert.json"
    ours, accepted = (
        {(r["image_id"], r["round_id"]): sorted(r["ranks"]) for r in json.loads(path.read_text())}
        for path in submissions
    )
    assert ours == accepted
    for path in submissions:
        scored = cli.result(
            "score", "--dialogs", official / "visdial_1.0_test.json", "--ranks", path
        )
        assert scored == {"dialogs": 50, "rounds": 50}


def test_the_starters_feature_layout(real_data):
    file = H5File.open(real_data / "features" / "features_faster_rcnn_x101_val.h5")
    assert [image.features.shape for image in file.images(slice(None))] == [(36, 2048)]


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("visdial_0.9_train.json", read_dialogs),
        ("features_faster_rcnn_x101_val.h5", H5File.open),
    ],
)
def test_broken_downloads_are_called_cut_off(real_data, name, read):
    with pytest.raises(UserError, match=f"{name} is cut off"):
        read(real_data / "damaged" / name)
