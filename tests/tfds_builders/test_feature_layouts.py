"""Each layout through `prepare`, and what `prepare` says of the data."""

import base64
import collections
import shutil

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from hast_jax.errors import UserError
from hast_jax.tfds_builders.layouts.opening import open_features
from tests.command_line import training
from tests.game_samples import write_games
from tests.samples import (
    IMAGE_IDS,
    TINY,
    dialog_file,
    regions_of,
    write_features,
    write_h5,
    write_json,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("layouts")


def read(path):
    [file] = open_features([path], path.parent)
    halves = (file.images(rows) for rows in (slice(1), slice(1, None))[: len(file.image_ids)])
    return [[np.asarray(part).tolist() for part in image] for half in halves for image in half]


def boxes_of(image_id):
    return np.arange(4.0 * len(regions_of(image_id))).reshape(-1, 4)


def tsv_line(image_id, lxmert=False):
    arrays = boxes_of(image_id), regions_of(image_id)
    encoded = [base64.b64encode(array.astype("<f4").tobytes()).decode() for array in arrays]
    head = (
        [f"COCO_val2014_{image_id:012}", 480, 640, *["AAAA"] * 4]
        if lxmert
        else [image_id, 640, 480]
    )
    return "\t".join(map(str, [*head, len(arrays[0]), *encoded]))


@given(
    ids=st.lists(st.integers(0, 600_000), min_size=1, max_size=4, unique=True),
    lxmert=st.booleans(),
    start=st.sampled_from(["", "\ufeff", "image_id\timage_w\n"]),
    gap=st.sampled_from(["\n", "\r\n", "\r\r\n", "\n\n"]),
)
def test_both_tsv_layouts(folder, ids, lxmert, start, gap):
    path = folder / "my features.tsv.0"
    path.write_bytes((start + gap.join(tsv_line(image_id, lxmert) for image_id in ids)).encode())
    assert read(path) == [
        [i, regions_of(i).tolist(), boxes_of(i).tolist(), [640, 480], []] for i in ids
    ]


@given(st.integers(1, len(tsv_line(4)) - 1))
def test_a_tsv_cut_inside_a_line_says_so(folder, kept):
    (folder / "cut.tsv").write_text(f"{tsv_line(3)}\n{tsv_line(4)[:kept]}")
    with pytest.raises(UserError, match=r"cut\.tsv: line 2: it is cut off"):
        read(folder / "cut.tsv")


@pytest.mark.parametrize("channels_first", [False, True])
def test_guesswhats_grids(folder, channels_first):
    grid = np.arange(1.0, 13).reshape(1, 2, 2, 3)
    features = grid.transpose(0, 3, 1, 2) if channels_first else grid
    [image] = read(
        write_h5(folder / "grid.h5", idx2img=[b"COCO_val2014_07.jpg"], features=features)
    )
    assert image[:2] == [7, [[1, 2, 3], [4, 5, 6], [7, 8, 9], [10, 11, 12]]]


def test_a_huge_array_is_refused_unread(folder):
    with h5py.File(folder / "huge.h5", "w") as file:
        file["image_id"] = [1]
        file.create_dataset("features", (1, 10**6, 10**6), "f4", chunks=(1, 9, 9))
    with pytest.raises(UserError, match=r"huge\.h5: 1,000,000 regions .* limit of 1,024"):
        read(folder / "huge.h5")


def test_the_real_tsv(real_data, tmp_path):
    [file] = open_features([real_data / "features" / "train2014_obj36.tsv"], tmp_path)
    images = list(file.images(slice(None)))
    assert sorted(image.image_id for image in images) == [132417, 573195, 578174]
    for image in images:
        photo = Image.open(real_data / "images" / f"COCO_train2014_{image.image_id:012}.jpg")
        assert (image.features.shape, tuple(image.size)) == ((36, 2048), photo.size)


def prepare(source, *flags):
    paths = f"--config.data.source_dir={source}", f"--config.data.data_dir={source / 'prepared'}"
    return "prepare", "--config", "hacan_hast", *TINY, *paths, *flags


def test_the_check_counts_what_is_cut_and_covered(cli, source_copy):
    (source_copy / "glove.txt").write_text("dog 1 2 3 4 5 6\nemu 1 2 3 4 5 6\n")
    glove = f"--config.data.glove={source_copy / 'glove.txt'}"
    report = cli.result(*prepare(source_copy, "--check_only", glove))
    data = dialog_file(IMAGE_IDS["train"])["data"]
    answers = [data["answers"][t["answer"]] for dialog in data["dialogs"] for t in dialog["dialog"]]
    assert report["train"]["rounds"] == len(answers)
    assert report["train"]["cut_answers"] == sum(len(answer.split()) > 4 for answer in answers) > 0
    assert report["vocabulary"] == {"words": 15, "glove_coverage": round(1 / 15, 4)}
    assert not (source_copy / "prepared" / "image_features").exists()


def test_missing_images_stop_it_before_any_conversion_or_are_counted(cli, source_copy):
    (source_copy / "features_val.h5").unlink()
    (source_copy / "val_a.tsv").write_text(tsv_line(60))
    write_features(source_copy / "val_b.h5", [61, 63])
    assert "2 of 5 images have no features" in cli.error(*prepare(source_copy))
    assert "missing_image_ids [62, 64]" in cli.messages
    assert not (source_copy / "prepared" / "image_features").exists()
    val = cli.result(*prepare(source_copy, "--config.data.skip_missing_images"))["val"]
    assert (val["dialogs"], val["left_out"]) == (3, {"no_features": 2})


def test_val_is_not_cut_down_to_the_ids_that_it_shares_with_other_images(cli, source_copy):
    (source_copy / "features_val.h5").unlink()
    write_features(source_copy / "coco.h5", [60, 61])
    skipping = prepare(source_copy, "--config.data.skip_missing_images")
    assert "may hold others with the same ids" in cli.error(*skipping)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e6, 1e-9])
def test_features_that_cannot_be_stored_matter_only_if_a_dialog_needs_them(cli, source_copy, value):
    for image_id in (99, 61):
        write_features(source_copy / "features_val.h5", [*IMAGE_IDS["val"], 99])
        with h5py.File(source_copy / "features_val.h5", "a") as file:
            file["features"][file["image_id"][()].tolist().index(image_id)] = value
        if image_id == 99:
            assert cli.result(*prepare(source_copy))["val"]["dialogs"] == 5
    assert "features_val.h5: image 61: its largest feature" in cli.error(*prepare(source_copy))


def test_lookalikes_block_nothing_and_are_explained_when_alone(cli, source_copy):
    (source_copy / "labels.tsv").write_text("image\tlabel\n30\tdog\n")
    write_h5(source_copy / "visdial_data.h5", ques_train=[1, 2])
    np.save(source_copy / "test_scores.npy", np.ones((2, 5)))
    assert cli.result(*prepare(source_copy))["train"]["width"] == 5
    named = f"--config.data.features={source_copy / 'labels.tsv'}"
    assert "line 1: it has 2 columns, but a TSV file" in cli.error(*prepare(source_copy, named))
    (source_copy / "features_val.h5").write_text("<!DOCTYPE html><p>Not found")
    assert "features_val.h5 is a web page" in cli.error(*prepare(source_copy))


@pytest.mark.parametrize("width", [5, 9])
def test_two_sets_of_features_are_listed_with_the_key_that_chooses(cli, source_copy, width):
    for split, image_ids in IMAGE_IDS.items():
        write_features(source_copy / f"{split}_vgg.h5", image_ids, width)
    message = cli.error(*prepare(source_copy))
    assert f"/features_*.h5' (5 wide); '{source_copy}/*_vgg.h5' ({width} wide)" in message
    assert "Set data.features" in message
    chosen = cli.result(*prepare(source_copy, "--config.data.features=*_vgg.h5"))
    assert chosen["val"]["width"] == width


def test_a_submission_is_not_cut_down_to_the_images_at_hand(cli, source_copy):
    content = dialog_file([1, 2])
    for turn in (turn for dialog in content["data"]["dialogs"] for turn in dialog["dialog"]):
        del turn["gt_index"]
    write_json(source_copy / "visdial_1.0_test.json", content)
    write_features(source_copy / "test.h5", [1])
    skipping = prepare(source_copy, "--config.data.skip_missing_images", "--split", "test")
    assert "1 of 2 images have no features" in cli.error(*skipping)


def test_games_take_their_images_from_cocos_two_parts(cli, tmp_path):
    write_features(write_games(tmp_path) / "train.h5", [30, 32, 40])
    write_features(tmp_path / "val.h5", [31, 33, 41, 42])
    report = cli.result("prepare", "--config", "guesswhat_hred_hast", *prepare(tmp_path)[-2:])
    assert [report[name]["dialogs"] for name in ("train", "val")] == [7, 5]
    assert report["train"]["images_dir"] == report["val"]["images_dir"]


def test_too_little_disk_is_refused_beforehand(cli, source_copy, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: collections.namedtuple("U", "free")(99))
    assert "GB free. Make room" in cli.error(*prepare(source_copy))


def test_features_of_another_backbone_are_refused(cli, run_copy, source_copy, tmp_path):
    for split in IMAGE_IDS:
        with h5py.File(source_copy / f"features_{split}.h5", "a") as file:
            file.attrs.update(backbone="dinov2-small", weights="ab")
    message = "5 wide, from dinov2-small ab"
    assert message in cli.error("evaluate", "--workdir", run_copy, "--source_dir", source_copy)
    assert message in cli.error(*training(tmp_path / "run", source_copy, f"init_from={run_copy}"))
