"""From a file's bytes to the photo as a viewer shows it."""

import importlib.util
import io
import re
import struct

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 80_000_000
MAX_BYTES = 500_000_000

# The reader of HEIC is an extra, because its wheels are under the GPL.
READS_HEIC = importlib.util.find_spec("pillow_heif") is not None
_FORMATS: tuple[str, ...] = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM")
if READS_HEIC:
    importlib.import_module("pillow_heif").register_heif_opener()
    _FORMATS += ("HEIF",)
# Pillow's readers each have their own way to report damage.
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, TypeError, struct.error)
_TOO_LARGE = f"over the limit of {MAX_PIXELS:,} pixels"


class UnreadablePhotoError(Exception):
    """The message is the reason alone, without the file's name."""


class UnknownFormatError(UnreadablePhotoError):
    """No reader recognises the file's header."""


def decode(content: bytes) -> Image.Image:
    try:
        photo = Image.open(io.BytesIO(content), formats=_FORMATS)  # reads only the header
        if photo.width * photo.height > MAX_PIXELS:
            raise UnreadablePhotoError(_TOO_LARGE)
        return upright_rgb(photo)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadablePhotoError(_TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise UnknownFormatError("cut off, or in no known image format") from error
    except _DAMAGE as error:
        raise UnreadablePhotoError(f"cut off or damaged ({error})") from error


def upright_rgb(photo: Image.Image) -> Image.Image:
    """Turns the photo as its EXIF tag says, with 8 bits a colour and white for transparency."""
    # Pillow scales a PGM's pixels to 16 bits, though it keeps them in 32.
    if photo.mode == "F" or (photo.mode == "I" and photo.format != "PPM"):
        kind = "floating-point" if photo.mode == "F" else "32-bit or signed"
        raise UnreadablePhotoError(f"made of {kind} pixels, whose range is unknown")
    # Of 16-bit colour, Pillow keeps the upper 8 bits, and only its decoder's arguments tell.
    deep = photo.mode.startswith("I") or re.search(";16[BLN]", str(getattr(photo, "tile", "")))
    photo = ImageOps.exif_transpose(photo)
    if photo.mode.startswith("I"):  # This is 16-bit grey, which `convert` would clip and not scale.
        photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    if (
        deep and np.asarray(photo.convert("RGB")).max() < 16
    ):  # Scaling has turned 8 or 12 bits of data black.
        raise UnreadablePhotoError("made of 16-bit pixels below 4,096, whose range is unknown")
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return photo.convert("RGB")
