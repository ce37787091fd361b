import collections
import json
import os
import shutil
import subprocess
import sys

import pytest

from hast_jax.data.preparation import prepare_for_training
from hast_jax.data.split import training_splits, training_tokenizer
from hast_jax.errors import UserError
from hast_jax.recipes.loading import load_settings
from hast_jax.tfds_builders import origins
from hast_jax.tfds_builders.layouts.h5 import H5File
from tests.game_samples import game, write_lines
from tests.samples import IMAGE_IDS, dialog_file, regions_of, write_features, write_json


@pytest.fixture
def prepare(source_copy, tmp_path):
    def prepare(**changes):
        values = {"source_dir": source_copy, "data_dir": tmp_path / "prepared", **changes}
        flags = [f"--config.data.{key}={value}" for key, value in values.items()]
        return prepare_for_training(load_settings("hacan_hast", flags).data)

    return prepare


def word_counts(split):
    return split.dialogs.word_counts(split.kept)


def test_words_are_counted_at_each_use_in_a_dialog(prepare):
    data, words = dialog_file(IMAGE_IDS["train"])["data"], []
    for dialog in data["dialogs"]:
        words += dialog["caption"].split()
        for turn in dialog["dialog"]:
            words += (
                f"{data['questions'][turn['question']]} ? {data['answers'][turn['answer']]}".split()
            )
    assert word_counts(prepare()["train"]) == collections.Counter(words)


def test_a_changed_file_is_prepared_anew_even_with_its_size_and_time(
    prepare, source_copy, monkeypatch
):
    monkeypatch.setattr(origins, "_SETTLED_NANOSECONDS", 0)
    before, path = prepare(), source_copy / "visdial_1.0_train.json"
    status = path.stat()
    path.write_text(path.read_text().replace("dog", "fox"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = prepare()
    assert "fox" in word_counts(after["train"])
    assert "fox" not in word_counts(before["train"])
    assert after["train"].images.data_dir == before["train"].images.data_dir


def test_unchanged_files_are_not_read_again(prepare, monkeypatch):
    monkeypatch.setattr(origins, "_SETTLED_NANOSECONDS", 0)
    before = prepare()
    monkeypatch.delattr("hashlib.file_digest")
    monkeypatch.delattr("hast_jax.tfds_builders.visdial.read_dialogs")
    monkeypatch.delattr(H5File, "images")
    assert prepare()["train"].origin == before["train"].origin


def test_prepared_data_serves_without_its_sources(prepare, source_copy):
    with pytest.raises(UserError, match=r"no prepared data.*data\.source_dir"):
        prepare(source_dir="")
    before = prepare()
    shutil.rmtree(source_copy)
    assert prepare(source_dir="")["val"].origin == before["val"].origin
    with pytest.raises(UserError, match="my data does not exist"):
        prepare()


def test_two_prepared_data_sets_need_a_choice(prepare, source_dir, source_copy):
    write_json(source_copy / "visdial_1.0_val.json", dialog_file(IMAGE_IDS["val"], seed=9))
    prepare()
    prepare(source_dir=source_dir)
    with pytest.raises(UserError, match="holds 2 data sets"):
        prepare(source_dir="")


def test_an_interrupted_build_does_not_pass_for_complete(prepare, monkeypatch):
    def interrupted(self, rows):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(H5File, "images", interrupted)
        with pytest.raises(KeyboardInterrupt):
            prepare()
    images = prepare()["train"].images
    assert images.image(40).features.tolist() == regions_of(40).tolist()


def test_an_image_without_features_is_named(prepare, source_copy):
    write_features(source_copy / "features_val.h5", [60, 61, 63])
    with pytest.raises(UserError, match=r"2 of 5 images have no features.*\[62, 64\]"):
        prepare()


def test_val_never_takes_the_features_of_a_train_image_with_its_id(prepare, source_copy):
    write_features(source_copy / "features_train.h5", range(30, 65))
    (source_copy / "features_val.h5").unlink()
    with pytest.raises(UserError, match=r"no features for val.*features_train\.h5 is for train"):
        prepare()


def test_v0_9_val_lies_in_the_train_features(prepare, source_copy):
    write_features(source_copy / "features_train.h5", range(30, 65))
    for split in IMAGE_IDS:
        shutil.copy(
            source_copy / f"visdial_1.0_{split}.json", source_copy / f"visdial_0.9_{split}.json"
        )
    with pytest.raises(UserError, match=r"Choose with data\.version: 1\.0 or 0\.9"):
        prepare()
    assert prepare(version="0.9")["val"].origin.features.paths == [
        source_copy / "features_train.h5"
    ]


def test_a_split_may_lie_in_several_files(prepare, source_copy):
    write_features(source_copy / "features_val.h5", [60, 64])
    write_features(source_copy / "features_val_2.h5", [61, 62, 63])
    val = prepare()["val"]
    for image_id in IMAGE_IDS["val"]:
        assert val.images.image(image_id).features.tolist() == regions_of(image_id).tolist()
    write_features(source_copy / "features_val_3.h5", [62])
    with pytest.raises(UserError, match="Image 62 occurs more than once"):
        prepare()


def test_features_of_two_widths_are_refused(prepare, source_copy):
    write_features(source_copy / "features_val.h5", IMAGE_IDS["val"], width=9)
    with pytest.raises(UserError, match="are 9 wide, but train's are 5 wide"):
        prepare()


def test_the_command_prints_only_its_result(source_dir, tmp_path):
    flags = [f"--config.data.source_dir={source_dir}", f"--config.data.data_dir={tmp_path}"]
    command = [sys.executable, "-m", "hast_jax.main", "prepare", "--config", "hacan_hast", *flags]
    summary = json.loads(subprocess.check_output(command))
    assert [summary["train"][key] for key in ("dialogs", "regions", "width")] == [11, 3, 5]


def test_without_a_source_folder_the_features_stay_those_that_were_named(
    prepare, source_copy, tmp_path
):
    other = tmp_path / "other"
    other.mkdir()
    for split, image_ids in IMAGE_IDS.items():
        write_features(other / f"{split}.h5", [*image_ids, 1])
    named = prepare(features=other)["train"].origin
    assert prepare(source_dir="")["train"].origin == named
    assert prepare()["train"].origin != named
    shutil.rmtree(source_copy)
    shutil.rmtree(other)
    assert prepare(source_dir="", features=other)["train"].origin == named
    with pytest.raises(UserError, match="no prepared data that fits"):
        prepare(source_dir="", features=tmp_path / "typo")


def test_the_held_out_part_of_val_adds_no_word_to_the_vocabulary(prepare, source_copy):
    content = dialog_file(IMAGE_IDS["val"])
    for dialog in content["data"]["dialogs"]:
        dialog["caption"] = f"word{dialog['image_id']}"
    write_json(source_copy / "visdial_1.0_val.json", content)
    flags = ["--config.data.train_on_val=0.6", "--config.data.min_word_count=1"]
    prepared, settings = prepare(train_on_val=0.6), load_settings("hacan_hast", flags).data
    tokenizer = training_tokenizer(prepared, settings)
    train = training_splits(prepared, tokenizer, settings)["train"]
    own = {word for word in tokenizer.words if word.startswith("word")}
    assert own == {f"word{train.dialog(index).image_id}" for index in range(3)}


def test_games_about_one_image_stay_in_one_part_of_val(tmp_path):
    write_lines(tmp_path / "guesswhat.valid.jsonl", list(map(game, range(20))))
    flags = [f"--config.data.source_dir={tmp_path}", "--config.data.train_on_val=0.25"]
    settings = load_settings("guesswhat_hacan_hast", flags).data
    prepared = prepare_for_training(settings)
    tokenizer = training_tokenizer(prepared, settings)
    train, val = training_splits(prepared, tokenizer, settings).values()
    assert (len(train), len(val)) == (6, 14)  # Each image has two games.
    assert set(train.image_ids).isdisjoint(val.image_ids)
    # A run of release 0.1.0 keeps the five games that it drew.
    train, val = training_splits(prepared, tokenizer, settings, whole_photos=False).values()
    assert (len(train), len(val)) == (5, 15)
