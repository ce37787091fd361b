"""No split gets another's images, and images that two splits share are counted."""

import h5py
import numpy as np
import pytest

from tests.command_line import training
from tests.game_samples import write_games, write_lines
from tests.samples import TINY, as_text, dialog_file, write_features, write_h5, write_json

QUICK = "model.encoder=late_fusion", "hast.epochs=0", "max_steps=1"


def write_own(folder, train, val):
    for seed, (split, image_ids) in enumerate((("train", train), ("val", val))):
        write_lines(folder / f"dialogs_{split}.jsonl", as_text(dialog_file(image_ids, seed)))
    return folder


def write_photos(path, photo_of):
    """Writes, for each image id, the features of the numbered photo."""
    features = [np.random.default_rng(photo).normal(size=(3, 5)) for photo in photo_of.values()]
    write_h5(path, image_id=list(photo_of), features=features)


def prepare(folder, *flags, config="hacan_hast"):
    return "prepare", "--config", config, *TINY, f"--config.data.source_dir={folder}", *flags


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.h5": range(8), "val.h5": range(3)}, "1 of 4 images have no features"),
        ({"train.h5": range(8)}, "its images are missing. train.h5 is for train"),
        ({"features.h5": range(8), "val.h5": range(3)}, "1 of 4 images have no features"),
        ({"train.h5": range(4, 8), "val.h5": range(4)}, "4 of 8 images have no features"),
        ({"train.h5": range(8), "test.h5": range(4)}, "its images are missing"),
    ],
)
def test_own_splits_take_no_features_from_each_other(cli, tmp_path, files, message):
    for name, image_ids in files.items():
        write_features(tmp_path / name, image_ids)
    assert message in cli.error(*prepare(write_own(tmp_path, range(8), range(4))))


@pytest.mark.parametrize(
    "files",
    [
        {"features.h5": range(12)},
        {"trainval.h5": range(12)},
        {"train2014.h5": range(6), "val2014.h5": range(6, 12)},
        {"train.h5": range(8), "val.h5": range(8, 11), "late.h5": [11]},
    ],
)
def test_a_file_that_is_not_marked_for_one_split_serves_both(cli, tmp_path, files):
    for name, image_ids in files.items():
        write_features(tmp_path / name, image_ids)
    val = cli.result(*prepare(write_own(tmp_path, range(8), range(8, 12))))["val"]
    assert (val["dialogs"], val["shared_images"]) == (4, 0)


def test_flickr_val_does_not_fall_back_on_an_unmarked_file(cli, source_copy):
    write_features(source_copy / "features_val.h5", range(60, 64))
    write_features(source_copy / "coco.h5", range(60, 65))
    assert "1 of 5 images have no features" in cli.error(*prepare(source_copy))


@pytest.mark.parametrize(("name", "attribute"), [("VisualDialog_val2018.h5", ""), ("a.h5", "test")])
def test_games_take_no_flickr_photo(cli, tmp_path, name, attribute):
    write_features(write_games(tmp_path) / "train.h5", [30, 31, 32, 33, 40, 41])
    with h5py.File(write_features(tmp_path / name, [42]), "a") as file:
        file.attrs["split"] = attribute
    message = cli.error(*prepare(tmp_path, config="guesswhat_hred_hast"))
    assert "1 of 3 images have no features" in message


def test_every_command_counts_the_photos_that_val_shares_with_train(cli, tmp_path):
    # Val's image 0 is train's image 0, its image 1 is train's 7, and the others share only an id.
    write_photos(tmp_path / "train.h5", {n: n for n in range(8)})
    write_photos(tmp_path / "val.h5", {0: 0, 1: 7, 2: 102, 3: 103})
    source, run = write_own(tmp_path, range(8), range(4)), tmp_path / "run"
    assert cli.result(*prepare(source))["val"]["shared_images"] == 2
    assert "2 images of val are also among the training images" in cli.messages
    for command in (training(run, source, *QUICK), ("evaluate", "--workdir", run)):
        metrics = cli.result(*command)
        assert (metrics["shared_images"], metrics["held_out"]["dialogs"]) == (2, 2)
        assert "2 images of val are also among the training images" in cli.messages


def test_without_features_an_id_names_the_image_except_on_flickr(cli, tmp_path):
    blind = "--config.data.features=none"
    own = prepare(write_own(tmp_path, range(8), range(5, 12)), blind)
    assert cli.result(*own)["val"]["shared_images"] == 3
    assert "3 images of val have the id of a training image" in cli.messages
    for split in ("train", "val"):
        write_json(tmp_path / f"visdial_1.0_{split}.json", dialog_file(range(8)))
    assert cli.result(*own, "--config.data.version=1.0")["val"]["shared_images"] == 0
