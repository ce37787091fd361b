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
        # A Mac puts a narrow blank into the name of a screenshot, where people type a plain one.
        plain = re.sub(r"\s", " ", unicodedata.normalize("NFC", text).casefold().strip())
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

    def contradicts(self, other: ImageName) -> bool:
        """Tells whether two names with one stem must be those of different files."""
        if self.published or other.published:
            return False
        elsewhere = _shared_folders(self, other) < min(len(self.folders), len(other.folders))
        return elsewhere or len({self.ending, other.ending} - {""}) > 1


def hashed(text: str) -> int:
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).digest()
    return _HASHED | int.from_bytes(digest[:8]) >> 2


def names_by_id(image_ids: np.ndarray, names: Sequence[object]) -> dict[int, str]:
    """Without `names`, each image is called by its number."""
    ids = image_ids.tolist()
    return dict(zip(ids, map(str, names or ids), strict=True))


def matched(wanted: Names, held: Names, renamed_root: bool = True) -> dict[int, int]:
    """Returns the id of the `held` image that each `wanted` name means, where there is one.

    A name may leave out the ending and any leading folders, or have more of those. The first
    folder of a held name is the one that `extract` was given, which may have been renamed.
    """
    if max([*wanted, *held], default=0) < _HASHED:
        return {image_id: image_id for image_id in wanted if image_id in held}
    by_stem: dict[str, dict[int, ImageName]] = {}
    # A dialog that names one of these folders means that folder and no other.
    fixed_roots = {"train", "val", "valid", "validation", "test"}
    for image_id, text in held.items():
        name = ImageName.of(text)
        by_stem.setdefault(name.stem, {})[image_id] = name
        fixed_roots.update(name.folders[:1])

    def fit(name: ImageName, other: ImageName) -> tuple[int, ...]:
        """Returns a key that is greater for a closer match, and empty for none."""
        shared = _shared_folders(name, other)
        if not name.published and shared < min(len(name.folders), len(other.folders)):
            at_root = renamed_root and shared == len(other.folders) - 1
            if not at_root or name.folders[-1 - shared] in fixed_roots:
                return ()
        return shared, name.ending == other.ending

    found: dict[int, int] = {}
    spellings: dict[int, dict[ImageName, str]] = {}
    for image_id, text in wanted.items():
        name = ImageName.of(text)
        fits = {own: fit(name, other) for own, other in by_stem.get(name.stem, {}).items()}
        closest = max(fits.values(), default=())
        best = [own for own in fits if closest and fits[own] == closest]
        if len(best) > 1:
            raise UserError(
                f"The image {text} may be {' or '.join(held[own] for own in best[:5])}. "
                "Name it with its folder and its ending."
            )
        for own in best:
            for other, its_text in spellings.setdefault(own, {}).items():
                if name.contradicts(other):
                    raise UserError(
                        f"The dialogs name both {its_text} and {text}, and only {held[own]} is "
                        "there. Add the other photo, or spell the two alike."
                    )
            found[image_id], spellings[own][name] = own, text
    return found


def _shared_folders(first: ImageName, second: ImageName) -> int:
    same = [a == b for a, b in zip(first.folders[::-1], second.folders[::-1], strict=False)]
    return [*same, False].index(False)
