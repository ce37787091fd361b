import contextlib
import shutil
import zipfile
import zlib
from pathlib import PurePath

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from hast_jax.core.image_names import ImageName
from hast_jax.errors import UserError
from hast_jax.extraction import decoding
from hast_jax.extraction.names import is_photo
from hast_jax.extraction.photos import open_photos, read_photo
from tests.extraction.test_extract_backbones import random_photo

PREFIXES = {
    "": "",
    "COCO_train2014_": "",
    "COCO_val2014_": "",
    "COCO_test2015_": "",
    "VisualDialog_val2018_": "val",
    "VisualDialog_test2018_": "test",
}


def write_photos(folder, *names):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        random_photo(seed, (60 + 6 * seed, 48)).save(folder / name, "JPEG")
    return folder


@given(
    prefix=st.sampled_from(sorted(PREFIXES)),
    image_id=st.integers(0, 10**18 - 1),
    digits=st.integers(1, 24),
    ending=st.sampled_from([".jpg", ".jpeg", ".png", ".webp"]),
    case=st.sampled_from([str, str.upper, str.lower]),
)
def test_names_give_ids_and_splits(prefix, image_id, digits, ending, case):
    path = PurePath("set 2014", case(f"{prefix}{image_id:0{digits}}{ending}"))
    assert is_photo(path)
    name = ImageName.of(str(path))
    assert (name.number, name.flickr_split) == (image_id, PREFIXES[prefix])


@pytest.mark.parametrize("stem", ["cat", "IMG_17", "17 (1)", "-3", "1.5", "²", "9" * 19, "val2014"])
def test_no_number_is_guessed(stem):
    assert ImageName.of(f"{stem}.jpg").number is None


def test_folders_and_zips_give_the_same_photos_without_hidden_files(tmp_path):
    hidden = "._3.jpg", ".thumbnails/3.jpg", "__MACOSX/3.jpg", "notes.txt"
    folder = write_photos(tmp_path / ".cache" / "my photos", "a/b/20.JPG", "3.jpeg", *hidden)
    archive = shutil.make_archive(tmp_path / "photos", "zip", folder)
    (folder / "a" / "loop").symlink_to(folder)
    for source in (folder, tmp_path / archive):
        with open_photos([source]) as photos:
            widths = [(image_id, photo.read().width) for image_id, photo in photos.items()]
        assert widths == [(3, 66), (20, 60)]


def test_a_damaged_member_of_a_zip_is_unreadable(tmp_path):
    content, path = (write_photos(tmp_path, "1.jpg") / "1.jpg").read_bytes(), tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("windows\\1.jpg", content)
    path.write_bytes(path.read_bytes().replace(content[-20:], bytes(20)))
    with open_photos([path]) as photos, pytest.raises(UserError, match=r"1\.jpg is damaged.*CRC"):
        photos[1].read()


@pytest.mark.parametrize("place", [6, 46], ids=["version", "name"])
def test_a_zip_with_a_damaged_index_says_so(tmp_path, place):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("é/1.jpg", b"")
    content = bytearray(path.read_bytes())
    content[archive.start_dir + place] = 255
    path.write_bytes(content)
    with pytest.raises(UserError, match="cut off or damaged"), open_photos([path]):
        pass


def clear_palette():
    photo = Image.new("P", (8, 8), 1)
    photo.putpalette([0, 0, 0, 200, 0, 0])
    photo.info["transparency"] = 1
    return photo


@pytest.mark.parametrize(
    ("photo", "ending", "colour"),
    [
        (Image.new("L", (8, 8), 90), "jpg", (90, 90, 90)),
        (Image.new("1", (8, 8), 1), "png", (255, 255, 255)),
        (Image.new("CMYK", (8, 8), (255, 55, 0, 0)), "jpg", (0, 200, 255)),
        (Image.new("RGB", (8, 8), (0, 102, 204)).convert("P"), "png", (0, 102, 204)),
        (clear_palette(), "png", (255, 255, 255)),
        (Image.new("RGBA", (8, 8), (0, 0, 255, 128)), "png", (127, 127, 255)),
        (Image.new("LA", (8, 8), (0, 0)), "png", (255, 255, 255)),
        (Image.new("I;16", (8, 8), 100 * 257), "png", (100, 100, 100)),
        (Image.new("I;16", (8, 8), 100 * 257), "pgm", (100, 100, 100)),
        (Image.new("RGB", (8, 8), (40, 90, 200)), "webp", (40, 90, 200)),
    ],
)
def test_every_kind_of_pixel_becomes_its_colour(tmp_path, photo, ending, colour):
    photo.save(tmp_path / f"1.{ending}")
    pixels = np.asarray(read_photo(tmp_path / f"1.{ending}"), int)
    np.testing.assert_allclose(pixels, np.broadcast_to(colour, (8, 8, 3)), atol=2)


@pytest.mark.parametrize(("orientation", "left_turns"), [(3, 2), (6, 1), (8, 3)])
def test_a_turned_photo_is_set_upright(tmp_path, orientation, left_turns):
    upright, exif = np.asarray(random_photo()), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(upright, left_turns)).save(tmp_path / "1.png", exif=exif)
    np.testing.assert_array_equal(read_photo(tmp_path / "1.png"), upright)


@pytest.mark.parametrize("ending", ["jpg", "png", "webp", "bmp", "gif", "tif"])
def test_a_cut_photo_is_refused_and_a_scrambled_one_does_not_crash(tmp_path, ending):
    path, random = tmp_path / f"1.{ending}", np.random.default_rng(0)
    random_photo().save(path)
    content = np.fromfile(path, np.uint8)
    for length in range(0, len(content) - 30, len(content) // 12):
        path.write_bytes(content[:length])
        with pytest.raises(UserError, match=f"1.{ending} is cut off"):
            read_photo(path)
        content[random.integers(20, 200)] ^= 1
        path.write_bytes(content)
        with contextlib.suppress(UserError):
            assert read_photo(path).mode == "RGB"


@pytest.mark.parametrize("side", [9_000, 10_000, 60_000])
def test_a_huge_photo_is_refused_by_its_header(tmp_path, side, recwarn):
    (tmp_path / "1.ppm").write_text(f"P6 {side} {side} 255 ")
    with pytest.raises(UserError, match="over the limit of 80,000,000 pixels"):
        read_photo(tmp_path / "1.ppm")
    assert not recwarn


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "1.jpg").open("wb") as file:
        file.truncate(10**10)
    with pytest.raises(UserError, match="over the limit of 500,000,000 bytes"):
        read_photo(tmp_path / "1.jpg")


@pytest.mark.parametrize(("mode", "value"), [("F", 0.5), ("I", 200), ("I;16", 200), ("I;16", 4000)])
def test_pixels_of_an_unknown_range_are_refused(tmp_path, mode, value):
    Image.new(mode, (8, 8), value).save(tmp_path / "1.tif")
    with pytest.raises(UserError, match="range is unknown"):
        read_photo(tmp_path / "1.tif")


@pytest.mark.parametrize(("value", "read"), [(200, None), (200 * 257, 200)])
def test_16_bit_colour_is_scaled_unless_that_turns_it_black(tmp_path, value, read):
    def chunk(content):
        return (len(content) - 4).to_bytes(4) + content + zlib.crc32(content).to_bytes(4)

    header = b"IHDR" + (1).to_bytes(4) * 2 + bytes([16, 2, 0, 0, 0])
    parts = header, b"IDAT" + zlib.compress(b"\0" + value.to_bytes(2) * 3), b"IEND"
    (tmp_path / "1.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts)))
    if read:
        assert read_photo(tmp_path / "1.png").getpixel((0, 0)) == (read,) * 3
    else:
        with pytest.raises(UserError, match="range is unknown"):
            read_photo(tmp_path / "1.png")


def test_a_heic_photo_is_turned_upright_once(tmp_path):
    stored = Image.new("RGB", (96, 64), "blue")
    stored.paste("red", (0, 0, 48, 64))
    exif = Image.Exif()
    exif[0x0112] = 6  # A viewer turns it clockwise, which brings the left half to the top.
    stored.save(tmp_path / "IMG_1.HEIC", "HEIF", exif=exif.tobytes(), quality=95)
    photo = read_photo(tmp_path / "IMG_1.HEIC")
    assert photo.size == (64, 96)
    corners = [photo.getpixel(place) for place in ((8, 8), (56, 88))]
    np.testing.assert_allclose(corners, [(255, 0, 0), (0, 0, 255)], atol=4)

    whole = (tmp_path / "IMG_1.HEIC").read_bytes()
    (tmp_path / "cut.heic").write_bytes(whole[:-40])
    with pytest.raises(UserError, match=r"cut\.heic is cut off"):
        read_photo(tmp_path / "cut.heic")


def test_without_its_reader_a_heic_photo_names_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "READS_HEIC", False)
    (tmp_path / "1.heic").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0heicmiaf")
    with pytest.raises(UserError, match="needs `pip install pillow-heif`"):
        read_photo(tmp_path / "1.heic")
