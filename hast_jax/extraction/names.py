"""What a photo's file name says about it."""

import re
from pathlib import PurePath
from typing import NamedTuple

from hast_jax.errors import UserError

# HEIC cannot be read, but phones often export a JPEG under that ending.
_ENDINGS = ".jpg .jpeg .jpe .jfif .png .webp .avif .bmp .gif .tif .tiff .ppm .pgm .heic".split()
_UNSUPPORTED_ENDINGS = """
    .heic .heif .hif .jxl .jp2 .psd .dng .cr2 .cr3 .nef .arw .raf .orf .rw2
""".split()
_NAME = re.compile(
    r"(?:COCO_(?:train|val|test)\d{4}_|VisualDialog_(?P<split>val|test)2018_)?0*(?P<id>\d{1,18})",
    re.ASCII | re.IGNORECASE,
)


class Identity(NamedTuple):
    image_id: int
    split: str  # "val" or "test" for VisDial's Flickr images, otherwise empty


def is_hidden(name: str) -> bool:
    return name == "__MACOSX" or (name.startswith(".") and name != "..")


def is_photo(path: PurePath) -> bool:
    return path.suffix.lower() in _ENDINGS


def unsupported_reason(path: PurePath) -> str:
    """Returns why a photo with that ending cannot be read, or nothing for other endings."""
    ending = path.suffix.lower()
    return f"a {ending} file, which must be converted" if ending in _UNSUPPORTED_ENDINGS else ""


def identify(path: PurePath) -> Identity:
    match = _NAME.fullmatch(path.stem)
    if not match:
        raise UserError(
            f"The name of {path} gives no image id. Name it by its dialog's image_id, "
            "as in 17.jpg or COCO_train2014_000000000017.jpg, or move it away."
        )
    return Identity(int(match["id"]), (match["split"] or "").lower())
