"""Recognises the dialog files of a source folder by their names."""

import contextlib
import re
from pathlib import Path
from typing import NamedTuple

from hast_jax.core.files import start_of
from hast_jax.core.keys import require_one_of
from hast_jax.errors import MissingFileError, UserError
from hast_jax.tfds_builders.dense_labels import holds_relevances
from hast_jax.tfds_builders.visdial_files import is_official

VERSIONS = ("1.0", "0.9", "own")  # These are the versions that `auto` looks for.
GAMES = "guesswhat"  # GuessWhat?! has one version, under this name.
# The ids of these versions are all COCO's, and so name one photo in any split.
IN_COCO = (GAMES, "0.9")
_OWN_ENDINGS = ".jsonl", ".jsonl.gz", ".json", ".csv"
# Each version has a stem for its files, a name for val, and endings of which the first found wins.
_NAMES = {
    "1.0": ("visdial_1.0_", "val", ".json", ".zip"),
    "0.9": ("visdial_0.9_", "val", ".json", ".zip"),
    "own": ("dialogs_", "val", *_OWN_ENDINGS),
    GAMES: ("guesswhat.", "valid", ".jsonl", ".jsonl.gz"),
}
_COULD_BE_DIALOGS = re.compile(r"[^.].*\.(jsonl?(\.gz)?|csv|xlsx?|ods)|visdial.*\.zip", re.I)
_NEAR_MATCHES = 6


class DialogFiles(NamedTuple):
    version: str
    paths: list[Path]  # The dialog file is followed by the dense one, if there is one.
    split_by_photo: bool = False  # The file holds both train and val.


def dialog_files(folder: Path, version: str, split: str, dense: Path | None = None) -> DialogFiles:
    """`dense` stands in for any dense labels of the folder."""
    if not folder.is_dir():
        raise MissingFileError(f"The source folder {folder} does not exist.")
    versions = VERSIONS if version == "auto" else (version,)
    files = {path.name.lower(): path for path in sorted(folder.iterdir())}

    def of_split(split: str) -> dict[str, Path]:
        names = ((own, name) for own in versions for name in reversed(_names(own, split)))
        return {own: files[name] for own, name in names if name in files}

    if not (found := of_split(split)):
        whole = [files[name] for own in _OWN_ENDINGS if (name := f"dialogs{own}") in files]
        serves = "own" in versions and split != "test"
        if whole and serves and not (of_split("train") or of_split("val")):
            return DialogFiles("own", [whole[0], *filter(None, [dense])], split_by_photo=True)
        raise _not_found(folder, versions, split)
    if len(found) > 1:
        names = " and ".join(path.name for path in found.values())
        raise UserError(f"{folder} holds {names}. Choose with data.version: {' or '.join(found)}.")
    [(version, path)] = found.items()
    return DialogFiles(
        version, [path, *([dense] if dense else _dense_files(folder, version, split))]
    )


def version_of(path: Path) -> str:
    """Tells the version of a file of dialogs that the user has named."""
    if not is_official(path):
        return "own"
    return (
        "0.9" if "0.9" in path.name or re.search(rb'"version":\s*"?0\.9', start_of(path)) else "1.0"
    )


def _dense_files(folder: Path, version: str, split: str) -> list[Path]:
    """Returns the split's file of dense labels, if the folder has one."""
    if (usual := folder / f"visdial_{version}_{split}_dense_annotations.json").exists():
        return [usual]
    dense = sorted(filter(holds_relevances, folder.glob(f"visdial_{version}_{split}*dense*.json")))
    if len(dense) > 1:
        raise UserError(
            f"{folder} holds several dense files for {split}: "
            f"{', '.join(path.name for path in dense)}. Name one with data.{split}_dense."
        )
    return dense


def _names(version: str, split: str) -> list[str]:
    require_one_of(_NAMES, version, "The version")
    stem, val, *endings = _NAMES[version]
    return [stem + split.replace("val", val) + ending for ending in endings]


def _not_found(folder: Path, versions: tuple[str, ...], split: str) -> MissingFileError:
    names = [_names(own, split)[0] for own in versions]
    cure = f"data.{split}_dialogs, or with --dialogs where a command has that flag"
    if "own" in versions and split != "test":
        names.append("dialogs.csv")
        cure += ". data.dialogs names one file for both train and val"
    near = ", ".join(_near_matches(folder, split))
    return MissingFileError(
        f"{folder} has no {' or '.join(names)}, plain or packed. "
        + (f"It has {near}. " if near else "")
        + f"Name the file with {cure}."
    )


def _near_matches(folder: Path, split: str) -> list[str]:
    """Looks one folder down too, where unzipping often leaves the files."""
    paths = list(folder.iterdir())
    for inner in [own for own in paths if own.is_dir() and not (own / "run.json").exists()]:
        with contextlib.suppress(OSError):
            paths += inner.iterdir()
    names = (str(own.relative_to(folder)) for own in paths if _COULD_BE_DIALOGS.fullmatch(own.name))
    return sorted(names, key=lambda own: (split not in own, "dense" in own, own))[:_NEAR_MATCHES]
