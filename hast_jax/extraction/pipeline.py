"""Photos through the network in batches, while threads decode the next ones."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from hast_jax.core import parallel
from hast_jax.core.console import progress, say
from hast_jax.extraction.backbones import Extractor
from hast_jax.extraction.decoding import UnreadablePhotoError
from hast_jax.extraction.feature_file import Rows
from hast_jax.extraction.output import PartialOutput
from hast_jax.extraction.photos import PhotoFile

PART_PHOTOS = 256  # A kill loses about so many at most.
# The second keeps cores busy through the steps of the first that use only one.
_BATCHES_AT_ONCE = 2


class _Decoded(NamedTuple):
    image_id: int
    size: tuple[int, int]
    pixels: np.ndarray
    digest: int


class _Unreadable(NamedTuple):
    file: str
    reason: str


def default_batch_size(extractor: Extractor) -> int:
    """A CPU is fastest while its caches hold the batch."""
    on_cpu = jax.default_backend() == "cpu"
    return parallel.device_count() * (1 if on_cpu else extractor.backbone.batch_on_accelerator)


def extract(
    photos: Mapping[int, PhotoFile], extractor: Extractor, output: PartialOutput, batch_size: int
) -> None:
    """Does the photos that the output has not saved yet, and finishes it."""
    if saved := output.saved(len(photos)):
        say(f"Resuming after {saved} of {len(photos)} images.")
    remaining = itertools.islice(photos.items(), saved, None)
    decode = functools.partial(_decode, extractor)
    compute = functools.partial(_rows, extractor, batch_size)
    with ThreadPoolExecutor() as decoders, ThreadPoolExecutor(_BATCHES_AT_ONCE) as runners:
        decoded = decoders.map(decode, remaining, buffersize=2 * batch_size)
        counted = progress(decoded, "Extracting", len(photos), initial=saved, unit=" images")
        batches = itertools.batched(counted, batch_size, strict=False)

        def computed() -> Iterator[Rows]:
            # The first batch goes alone, so that only one thread compiles.
            yield from map(compute, itertools.islice(batches, 1))
            yield from runners.map(compute, batches, buffersize=_BATCHES_AT_ONCE)

        _save_in_parts(computed(), output)
    output.finish(extractor.backbone, {key: photo.name for key, photo in photos.items()})


def _decode(extractor: Extractor, entry: tuple[int, PhotoFile]) -> _Decoded | _Unreadable:
    image_id, file = entry
    file = dataclasses.replace(file, content=functools.cache(file.content))
    try:
        photo = file.decode()
    except UnreadablePhotoError as error:
        return _Unreadable(str(file.path), str(error))
    return _Decoded(image_id, photo.size, extractor.pixels(photo), file.digest())


def _rows(extractor: Extractor, batch_size: int, batch: Sequence[_Decoded | _Unreadable]) -> Rows:
    decoded = [photo for photo in batch if isinstance(photo, _Decoded)]
    unreadable = [photo for photo in batch if isinstance(photo, _Unreadable)]
    features, findings = extractor.batch_features([photo.pixels for photo in decoded], batch_size)
    return Rows(
        np.array([photo.image_id for photo in decoded], np.int64),
        features,
        findings,
        np.array([photo.size for photo in decoded], np.int32).reshape(-1, 2),
        np.array(unreadable, str).reshape(-1, 2),
        np.array([photo.digest for photo in decoded], np.uint64),
    )


def _save_in_parts(batches: Iterator[Rows], output: PartialOutput) -> None:
    """An error or Ctrl-C saves the batches done so far."""
    unsaved: list[Rows] = []

    def save() -> None:
        # Emptied first: an interrupted save may be lost, but must never be made twice.
        columns, unsaved[:] = list(zip(*unsaved, strict=True)), []
        if columns:
            output.save(Rows(*map(np.concatenate, columns)))

    try:
        for rows in batches:
            unsaved.append(rows)
            if len(unsaved) * (len(rows.image_id) + len(rows.unreadable)) >= PART_PHOTOS:
                save()
    finally:
        save()
