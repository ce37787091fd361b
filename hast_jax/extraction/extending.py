"""Adds photos to a finished feature file, whose own photos keep their rows and are not redone.

The new photos go to a file of their own, in a work folder. The two files are then joined into a
third, which takes the output's name in one step.
"""

import shutil
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePath
from typing import NamedTuple

import h5py
import numpy as np

from hast_jax.core.console import progress, say
from hast_jax.core.files import atomically
from hast_jax.core.image_names import ImageName
from hast_jax.core.storage import locked
from hast_jax.extraction.feature_file import Job, storable, summary, taken
from hast_jax.extraction.output import NoReadablePhotoError
from hast_jax.extraction.photos import PhotoFile, fingerprint

type Photos = Mapping[int, PhotoFile]

_NOT_BY_IMAGE = ("class_names", "unreadable")
_BYTES_AT_ONCE = 2**26


class _Held(NamedTuple):
    """Each field has an entry for each row of the file."""

    ids: list[int]
    names: list[str]
    digests: list[int]


def extend(output: Path, job: Job, photos: Photos, write: Callable[[Path, Photos], None]) -> None:
    """`write` extracts some of the photos to a new file."""
    unreadable = summary(output, {key: job[key] for key in ("backbone", "weights")})["unreadable"]
    with h5py.File(output, "r", locking=False) as file:
        attributes = dict(file.attrs)
    if attributes.get("split") != job.get("split"):
        raise taken(output, "holds another collection, whose ids collide with these")
    if attributes.get("images") == job["images"]:
        say(f"{output} is already complete.")
        return
    folder = output.with_name(f"{output.name}.adding")
    with locked(folder, f"Another extract is writing {output}. Wait for it."):
        try:
            held = _held(output, photos, [own["file"] for own in unreadable])
            if new := _new_photos(output, held, photos):
                say(f"Adding {len(new):,} photos to the {len(held.ids):,} in {output}.")
                if not (added := folder / f"{job['images']}_{len(held.ids)}.h5").exists():
                    write(added, new)
                _join(output, added, held, folder)
            else:
                say(f"{output} is already complete.")
            shutil.rmtree(folder)
        except NoReadablePhotoError as error:
            say(f"Nothing is added to {output}. {error}")
            shutil.rmtree(folder)


def _held(output: Path, photos: Photos, unreadable: list[str]) -> _Held:
    with h5py.File(output, "r", locking=False) as file:
        ids, listing = file["image_id"][()].tolist(), file.attrs.get("images")
        if "photo_digests" in file:
            names = file["photo_names"].asstr()[()].tolist()
            return _Held(ids, names, file["photo_digests"][()].tolist())
    # Release 0.1.0 kept one fingerprint of all its photos, so they must all be here, untouched.
    known, failed = set(ids), {PurePath(own).name for own in unreadable}
    before = {key: own for key, own in photos.items() if key in known or own.path.name in failed}
    if fingerprint(before) != listing:
        raise taken(output, "was not made with the same images")
    files = [photos[own] for own in ids]
    return _Held(ids, [own.name for own in files], _digests(files))


def _new_photos(output: Path, held: _Held, photos: Photos) -> dict[int, PhotoFile]:
    """A photo is held if its name and content are. The folder that was given may have moved."""
    below = {key: _below_root(photo.name) for key, photo in photos.items()}
    contents = set(zip(map(_below_root, held.names), held.digests, strict=True))
    names = {name for name, _ in contents}
    alike = [key for key in photos if below[key] in names]
    digests = dict(zip(alike, _digests([photos[key] for key in alike]), strict=True))
    new = {
        key: own for key, own in photos.items() if (below[key], digests.get(key)) not in contents
    }
    # A new photo must not answer to the name or the number of one that dialogs already use.
    taken_ids = {*held.ids, *(ImageName.of(own).id for own in held.names)}
    for key, photo in new.items():
        name = ImageName.of(photo.name)
        if taken_ids & {key, name.id, name.number}:
            raise taken(output, f"has another photo under the name or number of {photo.path}")
    return new


def _below_root(name: str) -> str:
    return name.partition("/")[2].encode(errors="replace").decode()


def _digests(files: list[PhotoFile]) -> list[int]:
    with ThreadPoolExecutor() as pool:
        digests = pool.map(PhotoFile.digest, files, buffersize=16)
        return list(progress(digests, "Recognising photos", len(files), unit=" images"))


def _join(output: Path, added: Path, held: _Held, folder: Path) -> None:
    with (
        atomically(output, draft_name=f"{folder.name}/joined") as draft,
        h5py.File(output, "r", locking=False) as old,
        h5py.File(added, "r") as new,
        h5py.File(draft, "w") as joined,
    ):
        joined.attrs.update({**old.attrs, **new.attrs})
        known = {"photo_names": storable(held.names), "photo_digests": np.uint64(held.digests)}
        for name in new:
            if name in _NOT_BY_IMAGE:
                new.copy(name, joined)
            elif name in known or name in old:
                _write_rows(joined, name, [known[name] if name in known else old[name], new[name]])
        for name in old.keys() - new.keys():
            raise taken(output, f'has a data set "{name}", which the added photos would lack')


def _write_rows(file: h5py.File, name: str, parts: list[h5py.Dataset]) -> None:
    shape, start = parts[-1].shape[1:], 0
    joined = file.create_dataset(name, (sum(map(len, parts)), *shape), parts[-1].dtype)
    step = max(_BYTES_AT_ONCE * len(parts[-1]) // parts[-1].nbytes, 1)
    for part in parts:
        for first in range(0, len(part), step):
            rows = part[first : first + step]
            joined[start : (start := start + len(rows))] = rows
