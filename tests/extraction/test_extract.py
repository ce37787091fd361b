"""The command. Run as a program, this file is `extract` with a `kill -9` at a chosen step."""

import functools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from hast_jax.core.parallel import device_count
from hast_jax.extraction import decoding, extending, output, pipeline
from hast_jax.extraction.backbones import Extractor
from hast_jax.extraction.photos import read_photo
from hast_jax.main import main
from hast_jax.tfds_builders.layouts.finding import split_label
from hast_jax.tfds_builders.layouts.h5 import H5File
from tests.extraction.test_extract_backbones import write_dinov2, write_vgg
from tests.extraction.test_extract_photos import write_photos

READABLE = [1, 2, 5, 6, 7, 8, 10]


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_dinov2(tmp_path_factory.mktemp("weights"), depth=1)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """Of ten photos, 3, 4 and 9 are unreadable. The first two of those fill a batch."""
    folder = write_photos(tmp_path_factory.mktemp("my photos"), *(f"{i}.jpg" for i in READABLE))
    (folder / "3.jpg").write_bytes((folder / "1.jpg").read_bytes()[:-200])
    (folder / "4.png").touch()
    (folder / "9.jpg").symlink_to(folder / "gone.jpg")
    return folder


@pytest.fixture(scope="module", autouse=True)
def extractors():
    """Shares compiled networks between the tests, and saves every second batch."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hast_jax.commands.extract.Extractor", cached := functools.cache(Extractor))
        patch.setattr(pipeline, "PART_PHOTOS", 4)
        yield cached


@pytest.fixture(scope="module")
def command(images, weights):
    def arguments(path, *more, images=images):
        defaults = {"--output": path, "--weights": weights, "--batch_size": 2}
        flags = [part for pair in defaults.items() if pair[0] not in more for part in pair]
        return [str(argument) for argument in ("extract", "--images", images, *flags, *more)]

    return arguments


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory, extractors):
    path = tmp_path_factory.mktemp("unbroken") / "features.h5"
    assert main(command(path)) == 0
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder" / "features.h5"


def content(path):
    with h5py.File(path) as file:
        return {name: np.asarray(file[name][()]).tolist() for name in file} | dict(file.attrs)


def strike(owner, name, call, action, patch=setattr):
    """Has `action` come just before that call of the function."""
    original, calls = getattr(owner, name), []

    def struck(*arguments):
        calls.append(arguments)
        if len(calls) == call:
            action()
        return original(*arguments)

    patch(owner, name, struck)
    return calls


def control_c():
    raise KeyboardInterrupt


def test_the_file_holds_the_readable_photos(cli, command, path, images, weights, extractors):
    result = cli.result(*command(path))
    extractor, stored = extractors("dinov2-small", weights), content(path)
    assert [Path(entry["file"]).stem for entry in result["unreadable"]] == ["3", "4", "9"]
    assert [result[key] for key in ("found", "images", "regions", "width")] == [10, 7, 36, 8]
    assert (stored["backbone"], stored["weights"]) == ("dinov2-small", extractor.digest)
    assert stored["image_id"] == READABLE and "split" not in stored
    assert os.listdir(path.parent) == [path.name]
    for image in H5File.open(path).images(slice(None)):
        photo = read_photo(images / f"{image.image_id}.jpg")
        features, boxes = extractor.features(photo)
        np.testing.assert_allclose(image.features, features, rtol=1e-3, atol=1e-5)
        assert (image.boxes.tolist(), tuple(image.size)) == (boxes.tolist(), photo.size)


def test_the_network_is_traced_once_and_left_out_photos_are_named(
    command, path, monkeypatch, capsys
):
    monkeypatch.setattr("hast_jax.commands.extract.Extractor", Extractor)
    traces = strike(Extractor, "_forward", None, None, monkeypatch.setattr)
    assert main(command(path, "--batch_size", 3)) == 0
    # One more trace, of a single photo, checks the weights' shapes.
    assert [len(pixels) for _, _, (pixels, _) in traces] == [1, -(-3 // device_count())]
    assert "3.jpg is cut off" in capsys.readouterr().err


def test_a_zip_and_a_folder_of_flickr_images_name_their_split(cli, command, path, tmp_path):
    folder = write_photos(tmp_path / "a", "VisualDialog_val2018_000000000009.jpg")
    zipped = write_photos(tmp_path / "b", "VisualDialog_val2018_000000000004.jpg")
    archive = shutil.make_archive(zipped, "zip", zipped)
    cli.result(*command(path, "--images", archive, images=folder))
    assert (content(path)["image_id"], split_label(path)) == ([4, 9], "val")


@pytest.mark.parametrize(
    ("names", "flags", "message"),
    [
        (["Cat.jpg", "cat.JPG"], [], "both have the name"),
        (["1.jpg", "more/COCO_val2014_001.png"], [], "both have id 1"),
        (["1.jpg", "VisualDialog_val2018_2.jpg"], [], "ids collide"),
        (["VisualDialog_test2018_1.jpg", "VisualDialog_val2018_2.jpg"], [], "ids collide"),
        (["notes.txt"], [], "holds no images"),
        (["1.jpg"], ["--images", "absent"], "absent does not exist"),
        (["1.jpg"], ["--images", __file__], "neither a folder nor a zip"),
        (["1.jpg"], ["--layer", "fc7"], "add --backbone vgg16"),
        (["1.jpg"], ["--output", "features.json"], "ends in .h5"),
        (["1.jpg"], ["--batch_size", 10**6], "at most 4096"),
    ],
)
def test_bad_input_is_refused_before_any_work(cli, command, path, tmp_path, names, flags, message):
    assert message in cli.error(*command(path, *flags, images=write_photos(tmp_path, *names)))
    assert not path.parent.exists()


def test_no_file_is_passed_over_without_a_word(cli, command, path, tmp_path):
    folder = write_photos(tmp_path / "photos", "1.jpg", "2.jpg.bak", "4.heic")
    for name in ("1.CR2", "3.HEIF", "5.heic", "logo.psd"):
        (folder / name).write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0heicmiaf")
    result = cli.result(*command(path, images=folder))
    assert (result["found"], content(path)["image_id"]) == (6, [1, 4])
    reasons = {Path(entry["file"]).name: entry["reason"] for entry in result["unreadable"]}
    assert reasons.keys() == {"1.CR2", "3.HEIF", "5.heic", "logo.psd"}
    assert reasons.pop("5.heic") == "cut off, or in no known image format"
    assert all(reason.endswith("must be converted") for reason in reasons.values())
    assert "Passed over 1 files without a photo's ending: 2.jpg.bak" in cli.messages


def test_an_unchanged_photo_is_added_once_it_can_be_read(cli, command, path, tmp_path, monkeypatch):
    folder = write_photos(tmp_path / "photos", "1.jpg")
    Image.new("RGB", (64, 48), "red").save(folder / "2.heic", "HEIF")
    with monkeypatch.context() as without_reader:
        without_reader.setattr(decoding, "_FORMATS", ("JPEG",))
        for _ in range(2):
            assert len(cli.result(*command(path, images=folder))["unreadable"]) == 1
    assert cli.result(*command(path, images=folder))["unreadable"] == []
    assert content(path)["image_id"] == [1, 2]


def test_a_cut_zip_says_so(cli, command, path, tmp_path, images):
    archive = shutil.make_archive(tmp_path / "photos", "zip", images)
    os.truncate(archive, os.path.getsize(archive) // 2)
    assert "photos.zip is cut off" in cli.error(*command(path, images=archive))


def test_no_readable_photo_leaves_nothing(cli, command, path, tmp_path):
    (tmp_path / "1.jpg").write_text("<html>")
    message = cli.error(*command(path, images=tmp_path))
    assert f"None of the images can be read: {tmp_path}/1.jpg is cut off" in message
    assert os.listdir(path.parent) == []


@pytest.mark.parametrize(
    ("owner", "step", "call", "batches_left"),
    [
        (Extractor, "batch_features", 1, 5),
        (output.PartialOutput, "save", 2, 3),
        (output, "lay_out", 1, 0),
        (output, "move_features", 3, 0),
        (Path, "rename", 1, 0),
    ],
)
def test_an_interrupted_run_resumes(
    cli, command, path, unbroken, monkeypatch, owner, step, call, batches_left
):
    strike(owner, step, call, control_c, monkeypatch.setattr)
    cli.interrupted(*command(path))
    assert not list(path.parent.rglob("*.h5"))
    batches = strike(Extractor, "batch_features", None, None, monkeypatch.setattr)
    assert len(cli.result(*command(path))["unreadable"]) == 3
    assert (content(path), len(batches)) == (content(unbroken), batches_left)
    assert os.listdir(path.parent) == [path.name]


def test_control_c_saves_the_batches_of_an_unfinished_part(cli, command, path, monkeypatch):
    strike(Extractor, "batch_features", 2, control_c, monkeypatch.setattr)
    cli.interrupted(*command(path))
    assert np.load(min(path.parent.rglob("*.npz")))["image_id"][:2].tolist() == [1, 2]


def test_a_run_on_three_devices_resumes_after_a_kill(cli, command, path, unbroken):
    settings = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    program = [sys.executable, "-m", __name__, *command(path, "--batch_size", 4)]
    killed = subprocess.run(program, env=settings, cwd=Path(__file__).parents[2])
    assert (killed.returncode, list(path.parent.rglob("*.h5"))) == (-signal.SIGKILL, [])
    cli.result(*command(path))
    resumed, expected = content(path), content(unbroken)
    np.testing.assert_allclose(resumed.pop("features"), expected.pop("features"), 1e-3, 1e-5)
    assert resumed == expected


@pytest.mark.parametrize("finished", [False, True])
def test_another_job_never_mixes_or_overwrites(cli, command, path, tmp_path, monkeypatch, finished):
    folder = write_photos(tmp_path / "photos", "1.jpg", "2.jpg", "3.jpg")
    arguments = command(path, images=folder)
    strike(Extractor, "batch_features", None if finished else 2, control_c, monkeypatch.setattr)
    (cli.result if finished else cli.interrupted)(*arguments)
    before = {file: file.read_bytes() for file in path.parent.rglob("*") if file.is_file()}
    vgg = "--backbone", "vgg16", "--weights", write_vgg(tmp_path / "vgg")
    assert "same backbone and weights." in cli.error(*command(path, *vgg, images=folder))
    other = "--weights", write_dinov2(tmp_path / "other")
    assert "same weights." in cli.error(*command(path, *other, images=folder))
    write_photos(folder, "2.jpg")
    assert ("has another photo under" if finished else "same images.") in cli.error(*arguments)
    assert before and before == {file: file.read_bytes() for file in before}


def by_name(path):
    stored = content(path)
    rows = zip(*(stored[key] for key in ("features", "boxes", "image_w")), strict=True)
    return dict(zip(stored["photo_names"], rows, strict=True))


@pytest.mark.parametrize("interrupted", [False, True])
def test_added_photos_extend_the_file(cli, command, path, tmp_path, monkeypatch, interrupted):
    folder = write_photos(tmp_path / "trip", "Beach day.jpg", "7.jpg", "a/IMG_1.JPG", "b/IMG_1.JPG")
    cli.result(*command(whole := tmp_path / "whole.h5", "--batch_size", 1, images=folder))
    later = shutil.move(folder / "b", tmp_path / "later")
    cli.result(*(arguments := command(path, "--batch_size", 1, images=folder)))
    shutil.move(later, folder / "b")
    os.utime(folder / "7.jpg", (0, 0))
    batches = strike(Extractor, "batch_features", None, None, monkeypatch.setattr)
    if interrupted:
        before = path.read_bytes()
        strike(extending, "_write_rows", 2, control_c, monkeypatch.setattr)
        cli.interrupted(*arguments)
        assert path.read_bytes() == before
    assert (cli.result(*arguments)["images"], len(batches)) == (4, 1)
    assert by_name(path) == by_name(whole)
    assert os.listdir(path.parent) == [path.name]
    moved = shutil.move(folder, tmp_path / "renamed")
    (moved / "broken.jpg").write_text("<html>")
    assert cli.result(*command(path, images=moved))["images"] == 4
    assert by_name(path) == by_name(whole) and "broken.jpg is cut off" in cli.messages


def test_photos_that_have_moved_keep_their_rows(cli, command, path, tmp_path, monkeypatch):
    folder = write_photos(tmp_path / "trip", "day 1/a.jpg", "day 2/a.jpg")
    cli.result(*command(path, images=folder / "day 1"))
    batches = strike(Extractor, "batch_features", None, None, monkeypatch.setattr)
    cli.result(*command(path, images=folder))
    (folder / "day 1").rename(folder / "beach")
    cli.result(*command(path, images=folder))
    assert (list(by_name(path)), len(batches)) == ([b"trip/beach/a.jpg", b"trip/day 2/a.jpg"], 1)


def test_a_file_of_the_first_release_is_extended_too(cli, command, path, tmp_path):
    folder = write_photos(tmp_path / "photos", "1.jpg", "2.jpg")
    cli.result(*command(path, images=folder))
    with h5py.File(path, "a") as file:
        del file["photo_names"], file["photo_digests"]
    write_photos(folder, "dog.jpg")
    cli.result(*command(path, images=folder))
    assert list(by_name(path)) == [b"photos/1.jpg", b"photos/2.jpg", b"photos/dog.jpg"]


def test_another_folder_that_also_counts_from_1_is_not_added(cli, command, path, tmp_path):
    cli.result(*command(path, images=write_photos(tmp_path / "train", "2.jpg", "1.jpg")))
    before, val = path.read_bytes(), write_photos(tmp_path / "val", "1.jpg")
    assert "has another photo under the name or number" in cli.error(*command(path, images=val))
    assert (path.read_bytes(), os.listdir(path.parent)) == (before, [path.name])


def test_the_finished_job_again_does_nothing(cli, command, unbroken, monkeypatch):
    written = unbroken.stat().st_mtime_ns
    batches = strike(Extractor, "batch_features", None, None, monkeypatch.setattr)
    assert len(cli.result(*command(unbroken))["unreadable"]) == 3
    assert (batches, unbroken.stat().st_mtime_ns) == ([], written)


def test_a_strangers_file_is_kept_even_if_it_comes_late(cli, command, path, monkeypatch):
    strike(output, "lay_out", 1, lambda: path.write_text("mine"), monkeypatch.setattr)
    assert "appeared during the extraction" in cli.error(*command(path))
    assert "is not a whole file from extract" in cli.error(*command(path))
    assert path.read_text() == "mine"


def test_a_second_extract_is_turned_away(cli, command, path, unbroken, monkeypatch):
    messages = []

    def second():
        messages.append(cli.error(*command(path)))

    strike(output.PartialOutput, "save", 2, second, monkeypatch.setattr)
    cli.result(*command(path))
    assert "Another extract is writing" in messages[0]
    assert content(path) == content(unbroken)


def test_a_damaged_part_says_how_to_start_again(cli, command, path, monkeypatch):
    strike(output, "lay_out", 1, control_c, monkeypatch.setattr)
    cli.interrupted(*command(path))
    os.truncate(min(path.parent.rglob("*.npz")), 100)
    assert "features.h5.partial to start again" in cli.error(*command(path))


if __name__ == "__main__":
    pipeline.PART_PHOTOS = 4
    # The second part has been written, but has not yet got its name.
    strike(Path, "replace", 3, lambda: os.kill(os.getpid(), signal.SIGKILL))
    main()
