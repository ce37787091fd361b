"""Turns the names of images into the numbers that batches carry, and matches two sets of names.

A number, or one of COCO's file names, is its own id. Any other name gets a hash of its text.
"""

import hashlib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hast_jax.errors import UserError

# HEIC cannot be read, but phones often export a JPEG under that ending.
PHOTO_ENDINGS = (
    ".jpg .jpeg .jpe .jfif .png .webp .avif .bmp .gif .tif .tiff .ppm .pgm .heic".split()
)
_HASHED = 1 << 62  # No number of 18 digits reaches it.
_NUMBERED = re.compile(
    r"(?P<collection>coco_(?:train|val|test)\d{4}_|visualdialog_(?P<split>val|test)2018_)?"
    r"0*(?P<number>\d{1,18})(?:\.0*)?",
    re.ASCII,
)

type Names = Mapping[int, str]  # It gives the name of each image, by its id.


class ImageName(NamedTuple):
    """A name without what differs between systems: letter case, slashes and Unicode forms."""

    folders: tuple[str, ...]
    stem: str
    ending: str
    number: int | None = None
    published: bool = False  # The name is COCO's or VisDial's, whose numbers need no folder.
    flickr_split: str = ""  # It is "val" or "test" for the Flickr photos of VisDial v1.0.

    @classmethod
    def of(cls, text: str) -> ImageName:
        plain = unicodedata.normalize("NFC", text).casefold().strip()
        *folders, stem = [part for part in re.split(r"[/\\]", plain) if part != "."] or ["."]
        ending = stem[stem.rfind(".") :]
        ending = ending if ending in PHOTO_ENDINGS else ""
        stem = stem.removesuffix(ending)
        if not (match := _NUMBERED.fullmatch(stem)):
            return cls(tuple(folders), stem, ending)
        digits, published = match["number"], bool(match["collection"])
        return cls(tuple(folders), digits, ending, int(digits), published, match["split"] or "")

    @property
    def id(self) -> int:
        if self.number is not None and (self.published or not self.folders):
            return self.number
        return hashed("/".join([*self.folders, self.stem + self.ending]))


def hashed(text: str) -> int:
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).digest()
    return _HASHED | int.from_bytes(digest[:8]) >> 2


def any_hashed(image_ids: Sequence[int] | np.ndarray) -> bool:
    return bool(np.max(image_ids, initial=0) >= _HASHED)


def names_by_id(image_ids: np.ndarray, names: Sequence[object]) -> dict[int, str]:
    """Without `names`, each image is called by its number."""
    ids = image_ids.tolist()
    return dict(zip(ids, map(str, names or ids), strict=True))


def matched(wanted: Names, held: Names) -> dict[int, int]:
    """Returns the id of the `held` image that each `wanted` name means, where there is one.

    A name may leave out the ending and any leading folders, or have more of those. The first
    folder of a held name is the one that `extract` was given, which may have been renamed.
    """
    if not any_hashed([*wanted, *held]):
        return {image_id: image_id for image_id in wanted if image_id in held}
    by_stem: dict[str, dict[int, ImageName]] = {}
    for image_id, text in held.items():
        name = ImageName.of(text)
        by_stem.setdefault(name.stem, {})[image_id] = name
    found: dict[int, int] = {}
    longest: dict[int, tuple[ImageName, str]] = {}
    for image_id, text in wanted.items():
        name = ImageName.of(text)
        fits = {own: _fit(name, other) for own, other in by_stem.get(name.stem, {}).items()}
        best = [own for own, fit in fits.items() if fit and fit == max(fits.values())]
        if len(best) > 1:
            raise UserError(
                f"The image {text} may be {' or '.join(held[own] for own in best[:5])}. "
                "Name it with its folder and its ending."
            )
        for own in best:
            found[image_id], (other, its_text) = own, longest.setdefault(own, (name, text))
            if _shared_folders(name, other) < min(len(name.folders), len(other.folders)):
                raise UserError(
                    f"The dialogs name both {its_text} and {text}, and only {held[own]} is there. "
                    "Add the other photo, or spell the two alike."
                )
            longest[own] = max((other, its_text), (name, text), key=lambda n: len(n[0].folders))
    return found


def _fit(wanted: ImageName, held: ImageName) -> tuple[int, ...]:
    """Returns a key that is greater for a closer match, and empty for none."""
    shared = _shared_folders(wanted, held)
    if not wanted.published and shared < min(len(wanted.folders), len(held.folders) - 1):
        return ()
    return shared, wanted.ending == held.ending


def _shared_folders(first: ImageName, second: ImageName) -> int:
    same = [a == b for a, b in zip(first.folders[::-1], second.folders[::-1], strict=False)]
    return [*same, False].index(False)
