"""What a photo's file name says about it."""

from pathlib import PurePath

from hast_jax.core.image_names import PHOTO_ENDINGS
from hast_jax.extraction import decoding

_UNSUPPORTED_ENDINGS = ".heif .hif .jxl .jp2 .psd .dng .cr2 .cr3 .nef .arw .raf .orf .rw2".split()


def is_hidden(name: str) -> bool:
    return name == "__MACOSX" or (name.startswith(".") and name != "..")


def is_photo(path: PurePath) -> bool:
    return path.suffix.lower() in PHOTO_ENDINGS


def unsupported_reason(path: PurePath) -> str:
    """Returns why a photo with that ending cannot be read, or nothing for other endings."""
    ending = path.suffix.lower()
    if ending == ".heic" and not decoding.READS_HEIC:
        return "a .heic file, which needs `pip install pillow-heif`"
    return f"a {ending} file, which must be converted" if ending in _UNSUPPORTED_ENDINGS else ""
