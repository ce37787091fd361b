"""Finds the photos in folders and zips, by image id."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import os
import threading
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath

from PIL import Image

from hast_jax.core.files import cut_off, local_path, require_file
from hast_jax.core.image_names import ImageName
from hast_jax.errors import MissingFileError, UserError
from hast_jax.extraction.decoding import (
    MAX_BYTES,
    UnknownFormatError,
    UnreadablePhotoError,
    decode,
    upright_rgb,
)
from hast_jax.extraction.names import is_hidden, is_photo, unsupported_reason

# RuntimeError stands for a password, or for an unknown version or compression.
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeDecodeError)


@dataclasses.dataclass(frozen=True, slots=True)
class PhotoFile:
    path: PurePath  # for a zip's member, the zip's path and then the member's
    size: int
    version: int  # changes with the content: the time of change, or a zip's checksum
    content: Callable[[], bytes]
    name: str = ""  # the path from the folder or zip that was given, whose name comes first

    def decode(self) -> Image.Image:
        """Raises UnreadablePhotoError. Safe in threads."""
        if self.size > MAX_BYTES:
            raise UnreadablePhotoError(f"over the limit of {MAX_BYTES:,} bytes")
        try:
            return decode(self.content())
        except UnknownFormatError as error:
            raise UnreadablePhotoError(unsupported_reason(self.path) or str(error)) from error
        except (OSError, *_ZIP_DAMAGE) as error:
            raise UnreadablePhotoError(f"damaged or out of reach ({error})") from error

    def digest(self) -> int:
        return int.from_bytes(hashlib.sha256(self.content()).digest()[:8])

    def read(self) -> Image.Image:
        """Returns the upright RGB photo, or raises a UserError."""
        try:
            with without_pillow_warnings():
                return self.decode()
        except UnreadablePhotoError as error:
            raise UserError(f"{self.path} is {error}. Replace it with a sound JPEG.") from error


def read_photo(path: Path) -> Image.Image:
    require_file(path)
    return _on_disk(path).read()


def users_photo(photo: Image.Image | str | os.PathLike[str]) -> Image.Image:
    """Returns the upright RGB form of a file or a Pillow image."""
    if isinstance(photo, str | os.PathLike):
        return read_photo(local_path(os.fspath(photo)))
    try:
        return upright_rgb(photo)
    except UnreadablePhotoError as error:
        raise UserError(f"The photo is {error}. Convert it to 8 bits.") from error


@contextlib.contextmanager
def without_pillow_warnings() -> Iterator[None]:
    """They name no file, and concern metadata or a size that is refused here anyway."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        yield


@contextlib.contextmanager
def open_photos(
    sources: Sequence[Path], passed_over: list[PurePath] | None = None
) -> Iterator[dict[int, PhotoFile]]:
    """Yields the photos of folders and zips, in order of id. None is read yet.

    The paths of files with other endings are added to `passed_over`.
    """
    with contextlib.ExitStack() as stack:
        files = [file for source in sources for file in _in_source(source, stack)]
        if passed_over is not None:
            passed_over += [file.path for file in files if not is_photo(file.path)]
        files = [file for file in files if is_photo(file.path)]
        _refuse_mixed_splits(files)
        yield dict(sorted(_by_id(files).items()))


def _by_id(files: list[PhotoFile]) -> dict[int, PhotoFile]:
    """A number names a photo in any folder, unless two folders both count from 1."""
    names, photos = [ImageName.of(file.name) for file in files], dict[int, PhotoFile]()
    numbers = collections.Counter(name.number for name in names)
    published = {name.number for name in names if name.published}
    for file, name in zip(files, names, strict=True):
        by_number = numbers[name.number] == 1 or name.number in published
        image_id = name.number if by_number and name.number is not None else name.id
        if (first := photos.setdefault(image_id, file)) is not file:
            both = f"id {image_id}" if image_id == name.number else f"the name {file.name}"
            raise UserError(f"{first.path} and {file.path} both have {both}. Rename or remove one.")
    return photos


def flickr_split(photos: Mapping[int, PhotoFile]) -> str:
    """Returns "val" or "test" for VisDial's Flickr images, and nothing for others."""
    return ImageName.of(next(iter(photos.values())).name).flickr_split


def fingerprint(photos: Mapping[int, PhotoFile]) -> str:
    """Changes when a photo is added, removed or rewritten, but not when its folder moves."""
    listing = [(photo.path.name, photo.size, photo.version) for photo in photos.values()]
    return hashlib.sha256(repr(listing).encode()).hexdigest()[:16]


def _refuse_mixed_splits(files: list[PhotoFile]) -> None:
    paths = list({ImageName.of(file.name).flickr_split: file.path for file in files}.values())
    if len(paths) > 1:
        raise UserError(
            f"{paths[0]} and {paths[1]} are from collections whose ids collide. "
            "Extract COCO, VisualDialog_val2018 and VisualDialog_test2018 to a file each."
        )


def _in_source(source: Path, stack: contextlib.ExitStack) -> list[PhotoFile]:
    if source.is_dir():
        files = list(_in_folder(source, set()))
    elif not source.exists():
        raise MissingFileError(f"{source} does not exist. Name a folder or a zip of images.")
    elif source.suffix.lower() != ".zip" and not zipfile.is_zipfile(source):
        raise UserError(f"{source} is neither a folder nor a zip. Name the folder with the images.")
    else:
        try:
            files = list(_in_zip(source, stack.enter_context(zipfile.ZipFile(source))))
        except _ZIP_DAMAGE as error:
            raise cut_off(source, error) from error
    if not any(is_photo(file.path) for file in files):
        raise UserError(
            f"{source} holds no images that can be read. Name a folder or zip of JPEGs or PNGs."
        )
    root = PurePath(source.name if source.is_dir() else source.stem)
    return [
        dataclasses.replace(f, name=(root / f.path.relative_to(source)).as_posix()) for f in files
    ]


def _in_folder(folder: Path, visited: set[Path]) -> Iterator[PhotoFile]:
    """Follows links to folders, each once."""
    visited.add(folder.resolve())
    for name in sorted(os.listdir(folder)):
        path = folder / name
        if is_hidden(name):
            continue
        if not path.is_dir():
            yield _on_disk(path)
        elif path.resolve() not in visited:
            yield from _in_folder(path, visited)


def _on_disk(path: Path) -> PhotoFile:
    status = path.stat() if path.exists() else path.lstat()  # A broken link is unreadable.
    return PhotoFile(path, status.st_size, status.st_mtime_ns, path.read_bytes)


def _in_zip(source: Path, archive: zipfile.ZipFile) -> Iterator[PhotoFile]:
    turn = threading.Lock()

    def content(member: zipfile.ZipInfo) -> bytes:
        with turn:  # ZipFile does not promise to be safe in threads.
            return archive.read(member)

    for member in archive.infolist():
        name = member.filename.replace("\\", "/")  # as some Windows tools write it
        if not name.endswith("/") and not any(map(is_hidden, PurePath(name).parts)):
            read = functools.partial(content, member)
            yield PhotoFile(source / name.lstrip("/"), member.file_size, member.CRC, read)
