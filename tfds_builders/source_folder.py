"""Recognises the files of a source folder by their names."""

from pathlib import Path

from hast_jax.core.keys import require_one_of
from hast_jax.errors import MissingFileError, UserError
from hast_jax.tfds_builders.feature_files import split_named
from hast_jax.tfds_builders.feature_h5 import split_attribute

VERSIONS = ("1.0", "0.9", "own")  # These are the versions that `auto` looks for.
GAMES = "guesswhat"  # GuessWhat?! has one version, under this name.
# The ids of these versions are all COCO's, and so name one photo in any split.
IN_COCO = (GAMES, "0.9")
# Each version has a stem for its files, a name for val, and a plain and a packed ending.
_NAMES = {
    "1.0": ("visdial_1.0_", "val", ".json", ".zip"),
    "0.9": ("visdial_0.9_", "val", ".json", ".zip"),
    "own": ("dialogs_", "val", ".jsonl", ".jsonl.gz"),
    GAMES: ("guesswhat.", "valid", ".jsonl", ".jsonl.gz"),
}


def _names(version: str, split: str) -> list[str]:
    require_one_of(_NAMES, version, "The version")
    stem, val, *endings = _NAMES[version]
    return [stem + split.replace("val", val) + ending for ending in endings]


def dialog_files(folder: Path, version: str, split: str) -> tuple[str, list[Path]]:
    """Returns the version found, and the dialog file, followed by the dense one if there is one."""
    if not folder.is_dir():
        raise MissingFileError(f"The source folder {folder} does not exist.")
    versions = VERSIONS if version == "auto" else (version,)
    found = {
        candidate: folder / name
        for candidate in versions
        for name in reversed(_names(candidate, split))  # so that an unpacked file wins
        if (folder / name).exists()
    }
    if not found:
        names = " or ".join(_names(candidate, split)[0] for candidate in versions)
        raise MissingFileError(f"{folder} has no {names}, plain or packed.")
    if len(found) > 1:
        names = " and ".join(path.name for path in found.values())
        raise UserError(f"{folder} holds {names}. Choose with data.version: {' or '.join(found)}.")
    [(version, path)] = found.items()
    dense = sorted(folder.glob(f"visdial_{version}_{split}*dense*.json"))
    if len(dense) > 1:
        names = ", ".join(path.name for path in dense)
        raise UserError(f"{folder} holds several dense files for {split}: {names}. Keep one.")
    return version, [path, *dense]


def feature_paths(place: Path) -> list[Path]:
    """Returns the feature files that a file, a folder or a pattern names."""
    if place.is_dir():
        paths = [p for p in place.iterdir() if p.suffix.lower() in (".h5", ".hdf5") or is_tsv(p)]
    else:
        # A folder's own name may hold brackets, so the pattern starts below the last real folder.
        folder = next(path for path in (place, *place.parents) if path.exists())
        paths = [place] if folder == place else list(folder.glob(str(place.relative_to(folder))))
    return sorted(path for path in paths if not path.name.startswith("."))


def split_label(path: Path) -> str | None:
    """Returns the split that a file is for, by its `split` attribute or else by its name."""
    return split_by_attribute(path) or split_named(path.name)


def split_by_attribute(path: Path) -> str | None:
    return split_named(split_attribute(path)) if path.exists() and not is_tsv(path) else None


def is_tsv(path: Path) -> bool:
    """Bottom-up attention's parts are named `*.tsv.0`, `*.tsv.1` and so on."""
    return ".tsv" in map(str.lower, path.suffixes)
