"""Adds photos to a finished feature file, whose own photos keep their rows and are not redone.

The new photos go to a file of their own, in a work folder. The two files are then joined into a
third, which takes the output's name in one step.
"""

import contextlib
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
from hast_jax.errors import UserError
from hast_jax.extraction.feature_file import Job, storable, summary, taken
from hast_jax.extraction.output import NoReadablePhotoError
from hast_jax.extraction.photos import PhotoFile, fingerprint
from hast_jax.tfds_builders.origins import file_digest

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
    unreadable = {PurePath(own["file"]).name for own in summary(output, job)["unreadable"]}
    with h5py.File(output, "r", locking=False) as file:
        attributes = dict(file.attrs)
        before = file["photo_names"].asstr()[()] if "photo_names" in file else []
        ids = file["image_id"][()].tolist()
    left_out = (photos[key] for key in photos.keys() - ids)
    if attributes.get("split") != job.get("split"):
        raise taken(output, "holds another collection, whose ids collide with these")
    unmoved = {*map(_below_root, before)} <= {_below_root(own.name) for own in photos.values()}
    if attributes.get("images") == job["images"] and unmoved and not any(map(_readable, left_out)):
        say(f"{output} is already complete.")
        return
    folder = output.with_name(f"{output.name}.adding")
    with locked(folder, f"Another extract is writing {output}. Wait for it."):
        try:
            held = _held(output, ids, photos, unreadable)
            names, new = _recognised(output, held, photos)
            added = folder / f"{job['images']}_{len(held.ids)}.h5"
            if new and not added.exists():
                say(f"Adding {len(new):,} photos to the {len(held.ids):,} in {output}.")
                write(added, new)
            if new or list(map(_below_root, names)) != list(map(_below_root, held.names)):
                _join([output, added] if new else [output], held._replace(names=names), folder)
            else:
                say(f"{output} is already complete.")
            shutil.rmtree(folder)
        except NoReadablePhotoError as error:
            say(f"Nothing is added to {output}. {error}")
            shutil.rmtree(folder)


def _readable(photo: PhotoFile) -> bool:
    """A photo can become readable without changing, through a new reader or a new permission."""
    try:
        photo.read()
    except UserError:
        return False
    return True


def _held(output: Path, ids: list[int], photos: Photos, failed: set[str]) -> _Held:
    with h5py.File(output, "r", locking=False) as file:
        listing = file.attrs.get("images")
        if "photo_digests" in file:
            names = file["photo_names"].asstr()[()].tolist()
            return _Held(ids, names, file["photo_digests"][()].tolist())
    # Release 0.1.0 kept one fingerprint of all its photos, so they must all be here, untouched.
    known = set(ids)
    before = {key: own for key, own in photos.items() if key in known or own.path.name in failed}
    if fingerprint(before) != listing:
        raise taken(output, "was not made with the same images")
    files = [photos[own] for own in ids]
    return _Held(ids, [own.name for own in files], _digests(files))


def _recognised(
    output: Path, held: _Held, photos: Photos
) -> tuple[list[str], dict[int, PhotoFile]]:
    """Returns the names that the held photos have now, and the photos that are new.

    A photo is known by its file's name and content, so it may have moved to another folder.
    """
    rows: dict[tuple[str, int | None], list[int]] = {}
    for row, (name, digest) in enumerate(zip(held.names, held.digests, strict=True)):
        rows.setdefault((_file_name(name), digest), []).append(row)
    file_names, unmoved = {name for name, _ in rows}, set(map(_below_root, held.names))
    alike = [key for key, photo in photos.items() if _file_name(photo.name) in file_names]
    digests = dict(zip(alike, _digests([photos[key] for key in alike]), strict=True))
    names, new = list(held.names), {}
    # Of several copies, the one that has not moved keeps the row.
    for key in sorted(photos, key=lambda key: _below_root(photos[key].name) not in unmoved):
        if free := rows.get((_file_name(photos[key].name), digests.get(key))):
            names[free.pop()] = photos[key].name
        else:
            new[key] = photos[key]
    # A new photo must not answer to the name or the number of one that dialogs already use.
    taken_ids = {*held.ids, *(ImageName.of(own).id for own in names)}
    for key, photo in new.items():
        if taken_ids & {key, (own := ImageName.of(photo.name)).id, own.number}:
            raise taken(output, f"has another photo under the name or number of {photo.path}")
    return names, new


def _file_name(name: str) -> str:
    return _below_root(name).rpartition("/")[2]


def _below_root(name: str) -> str:
    return name.partition("/")[2].encode(errors="replace").decode()


def _digests(files: list[PhotoFile]) -> list[int]:
    with ThreadPoolExecutor() as pool:
        digests = pool.map(PhotoFile.digest, files, buffersize=16)
        return list(progress(digests, "Recognising photos", len(files), unit=" images"))


def _join(paths: list[Path], held: _Held, folder: Path) -> None:
    """Replaces the first file by one that has the rows of all."""
    with contextlib.ExitStack() as stack:
        draft = stack.enter_context(atomically(paths[0], draft_name=f"{folder.name}/joined"))
        files = [stack.enter_context(h5py.File(own, "r", locking=False)) for own in paths]
        joined, old, last = stack.enter_context(h5py.File(draft, "w")), files[0], files[-1]
        # Runs that started on the old file know it by its digest.
        extends = f"{old.attrs.get('extends', '')} {file_digest(paths[0])}".strip()
        joined.attrs.update({**old.attrs, **last.attrs, "extends": extends})
        known = {"photo_names": storable(held.names), "photo_digests": np.uint64(held.digests)}
        for name in old.keys() | known.keys():
            if not all(name in own for own in files[1:]):
                raise taken(paths[0], f'has a data set "{name}", which the added photos would lack')
            if name in _NOT_BY_IMAGE:
                last.copy(name, joined)
            else:
                first = known[name] if name in known else old[name]
                _write_rows(joined, name, [first, *(own[name] for own in files[1:])])


def _write_rows(file: h5py.File, name: str, parts: list[h5py.Dataset]) -> None:
    shape, start = parts[-1].shape[1:], 0
    joined = file.create_dataset(name, (sum(map(len, parts)), *shape), parts[-1].dtype)
    step = max(_BYTES_AT_ONCE * len(parts[-1]) // parts[-1].nbytes, 1)
    for part in parts:
        for first in range(0, len(part), step):
            rows = part[first : first + step]
            joined[start : (start := start + len(rows))] = rows
