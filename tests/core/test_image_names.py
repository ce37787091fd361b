import unicodedata

import pytest

from hast_jax.core.image_names import ImageName, matched
from hast_jax.errors import UserError

PHOTOS = (
    "trip/Beach day.JPG",
    "trip/day 1/IMG_1.jpg",
    "trip/day 2/IMG_1.jpg",
    "trip/day 1/7.jpg",
    "trip/dog.jpg",
    "trip/dog.png",
    unicodedata.normalize("NFD", "trip/café.jpg"),
    "trip/v1.2 final.jpg",
)


def photos_of(*names, photos=PHOTOS):
    held = dict(enumerate(photos, 1 << 62))
    found = matched({ImageName.of(own).id: own for own in names}, held)
    return [held.get(found.get(ImageName.of(own).id)) for own in names]


@pytest.mark.parametrize(
    ("name", "photo"),
    [
        ("beach day", 0),
        ("beach\N{NARROW NO-BREAK SPACE}day", 0),
        (" Beach day.jpg ", 0),
        (r"C:\Users\me\Pictures\Beach day.JPG", 0),
        ("./day 2/IMG_1.jpg", 2),
        (r"holidays\day 1\img_1", 1),
        ("007", 3),
        ("7.0", 3),
        ("dog.png", 5),
        ("Café.jpg", 6),
        ("v1.2 final", 7),
    ],
)
def test_a_photo_is_found_however_it_is_spelt(name, photo):
    assert photos_of(name) == [PHOTOS[photo]]


def test_a_photo_of_another_folder_does_not_stand_in():
    assert photos_of("day 3/IMG_1.jpg", "day 2/7.jpg", "IMG_2.jpg") == [None] * 3
    with pytest.raises(UserError, match=r"both a/1\.jpg and b/1\.jpg, and only a/1\.jpg is there"):
        photos_of("a/1.jpg", "b/1.jpg", photos=["a/1.jpg"])


def test_a_sibling_folder_or_another_split_does_not_stand_in():
    assert photos_of("b/2.jpg", photos=["a/2.jpg", "b/1.jpg"]) == [None]
    assert photos_of("val/2.jpg", photos=["train/2.jpg"]) == [None]
    with pytest.raises(UserError, match=r"both a\.jpg and a\.png"):
        photos_of("a.jpg", "a.png", photos=["trip/a.jpg"])


@pytest.mark.parametrize("name", ["IMG_1.jpg", "dog"])
def test_a_name_that_fits_two_photos_is_refused(name):
    with pytest.raises(UserError, match=f"The image {name} may be trip/.* or trip/"):
        photos_of(name)
