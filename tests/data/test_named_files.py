"""Files that settings name outright, and one file that holds both train and val."""

import json
import shutil

import numpy as np
import pytest

from hast_jax.data.preparation import prepare_for_training
from hast_jax.errors import UserError
from hast_jax.tasks.visdial.data import VisdialData
from tests.command_line import training
from tests.samples import dialog_file, write_h5, write_json


def photos_by_split(folder, names, **keys):
    rows = (f"{name},{n},is it {n},answer {n % 5}" for n, name in enumerate(names))
    (folder / "dialogs.csv").write_text("\n".join(["image,dialog,question,answer", *rows]))
    splits = prepare_for_training(
        VisdialData(source_dir=str(folder), **{"features": "none", **keys})
    )
    return [
        {split.dialogs.key(index).image for index in np.flatnonzero(split.kept)}
        for split in splits.values()
    ]


def test_a_photo_keeps_its_side_in_any_order_and_when_others_are_added(tmp_path):
    names = [f"IMG_{n}.jpg" for n in range(500)]
    train, val = photos_by_split(tmp_path, names * 2)
    assert train | val == set(names) and not train & val and 75 < len(val) < 125
    assert photos_by_split(tmp_path, names[99::-1]) == [
        own & {*names[:100]} for own in (train, val)
    ]
    assert 10 < len(photos_by_split(tmp_path, [f"scene {n}/image.jpg" for n in range(100)])[1]) < 30


def test_a_file_is_not_one_split_whole_and_the_other_in_part(tmp_path):
    with pytest.raises(UserError, match=r"Set both data\.train_dialogs and data\.val_dialogs"):
        photos_by_split(tmp_path, "abcdef", train_dialogs="dialogs.csv")
    with pytest.raises(UserError, match=r"typo\.csv does not exist"):
        prepare_for_training(VisdialData(dialogs="typo.csv", data_dir=str(tmp_path)))


def test_a_numbered_photo_of_another_folder_is_skipped_and_not_used(tmp_path):
    names = [f"pets/cats/{n}.jpg" for n in range(8)]
    datasets = {"image_id": range(8), "photo_names": names, "features": 1 + np.eye(8)}
    write_h5(tmp_path / "first_test.h5", **datasets)
    wanted = [*(own[5:] for own in names[:7]), "dogs/7.jpg"]
    sides = photos_by_split(
        tmp_path, wanted, features="auto", skip_missing_images=True, val_share=0.5
    )
    assert set.union(*sides) == set(wanted[:7])


@pytest.mark.parametrize("share", [0.001, 0.999])
def test_each_side_gets_a_photo(tmp_path, share):
    assert list(map(len, photos_by_split(tmp_path, "ab", val_share=share))) == [1, 1]
    with pytest.raises(UserError, match="is about one photo"):
        photos_by_split(tmp_path, "aa")


def test_copies_of_a_photo_stay_on_one_side(tmp_path):
    names = [name for n in range(30) for name in (f"{n} a", f"{n} copy")]
    features = np.repeat(np.arange(1.0, 31), 2)[:, None]
    write_h5(tmp_path / "features.h5", image_id=names, features=features)
    train, val = photos_by_split(tmp_path, names, features="auto")
    assert len(train) + len(val) == 60
    assert not {own.split()[0] for own in train} & {own.split()[0] for own in val}


def test_files_under_other_names_are_listed_and_can_be_named(cli, source_copy, tmp_path):
    (source_copy / "unzipped").mkdir()
    (source_copy / "visdial_1.0_train.json").rename(
        source_copy / "unzipped" / "visdial_1.0_train.json"
    )
    (source_copy / "visdial_1.0_val.json").rename(source_copy / "visdial_1.0_val (1).json")
    command = training(run := tmp_path / "run", source_copy, "hast.epochs=0", "max_steps=1")
    message = cli.error(*command)
    assert "It has unzipped/visdial_1.0_train.json, visdial_1.0_val (1).json" in message
    named = "train_dialogs=unzipped/visdial_1.0_train.json", "val_dialogs=visdial_1.0_val (1).json"
    trained = cli.result(*command, *(f"--config.data.{own}" for own in named))
    write_json(source_copy / "visdial_1.0_val.json", dialog_file([60]))
    moved = shutil.copytree(source_copy, tmp_path / "moved")
    assert cli.result("evaluate", "--workdir", run, "--source_dir", moved, "--split", "train")
    for flags in ([], ["--source_dir", moved]):
        assert cli.result("evaluate", "--workdir", run, *flags)["mrr"] == trained["mrr"]
    other = "--dialogs", source_copy / "visdial_1.0_val.json"
    assert cli.result("evaluate", "--workdir", run, *other)["dialogs"] == 1
    assert "typo.json does not exist" in cli.error(
        "evaluate", "--workdir", run, "--dialogs", "typo.json"
    )


def test_a_file_that_only_has_dense_in_its_name_blocks_nothing(source_copy):
    def annotated(**keys):
        train = prepare_for_training(VisdialData(source_dir=str(source_copy), **keys))["train"]
        return int(train.dialogs.metadata["annotated"].sum())

    write_json(
        source_copy / "visdial_1.0_train_dense_labels.json", [{"image_id": 30, "scores": [[1]]}]
    )
    shutil.copy(
        source_copy / "visdial_1.0_train.json", source_copy / "visdial_1.0_train_dense.json"
    )
    assert annotated() == 0
    rated = [{"image_id": own, "round_id": 1, "relevance": [1] * 13} for own in (30, 31, 999)]
    write_json(source_copy / "visdial_1.0_train_dense_sample.json", rated)
    assert annotated() == 2
    (source_copy / "visdial_1.0_train_dense_b.json").write_text(json.dumps(rated[:1]))
    with pytest.raises(UserError, match=r"Name one with data\.train_dense"):
        annotated()
    assert annotated(train_dense="visdial_1.0_train_dense_b.json") == 1
