"""Opens the feature files of one split, and refuses files that are from different extractions."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hast_jax.errors import UserError
from hast_jax.tfds_builders.feature_files import FeatureFile
from hast_jax.tfds_builders.layouts.finding import layout_of

_SPLIT_OR_PART = re.compile(r"(?<![a-z])(train|val|test)(?![a-z])|(?<=\.tsv)\.\d+")


def open_features(paths: Sequence[Path], data_dir: Path) -> list[FeatureFile]:
    files = [layout_of(path).open(path, data_dir) for path in paths]
    try:
        for file in files:
            file.kind.require(files[0].kind, file.path, f"those in {files[0].path}")
        _refuse_repeats(files)
    except UserError as error:
        sets = {_pattern(file.path): file.kind for file in files}
        if len(sets) == 1:
            raise
        listed = "; ".join(f"'{pattern}' ({kind})" for pattern, kind in sets.items())
        raise UserError(
            f"There are {len(sets)} sets of features, which do not go together: {listed}. "
            f"Set data.features to one of them. {error}"
        ) from error
    return files


def _refuse_repeats(files: Sequence[FeatureFile]) -> None:
    distinct, times = np.unique(np.concatenate([f.image_ids for f in files]), return_counts=True)
    for repeated in distinct[times > 1].tolist():
        holders = [file for file in files if repeated in file.image_ids]
        raise UserError(
            f"Image {holders[0].image_names[repeated]} occurs more than once in "
            f"{' and '.join(str(file.path) for file in holders)}."
        )


def _pattern(path: Path) -> Path:
    """Returns what names this file together with those of the other splits."""
    if path.parent.is_file():
        return path.parent
    return path.with_name(_SPLIT_OR_PART.sub("*", path.name))
