"""The TFDS builder for image features."""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from hast_jax.core.console import progress, say
from hast_jax.core.files import read_json, write_json
from hast_jax.core.image_names import Names, matched, names_by_id
from hast_jax.core.storage import cache_folder
from hast_jax.errors import MissingFileError, UserError
from hast_jax.tfds_builders.base import SourceBuilder, flattened, vector
from hast_jax.tfds_builders.feature_files import FeatureFile, FeatureKind, Image
from hast_jax.tfds_builders.layouts.finding import feature_origin, feature_paths, split_label
from hast_jax.tfds_builders.layouts.opening import open_features
from hast_jax.tfds_builders.layouts.tsv import is_tsv
from hast_jax.tfds_builders.origins import Origin, remembered
from hast_jax.tfds_builders.region_classes import RegionClasses

# TFDS holds a whole shard in memory while it writes.
NUMBERS_PER_SHARD = 2**26
_UNFIT_IN_A_ROW = 100  # If a file starts with so many images that cannot be stored, all are so.


class ImageFeatures(SourceBuilder):
    """Region features in half precision, a record for each image, without padding.

    They are apart from the dialogs, so that neither is prepared again when the other changes.
    """

    VERSION = tfds.core.Version("2.0.0")
    SPLIT = "images"
    FEATURES: ClassVar[dict[str, Any]] = {
        "image_id": np.int64,
        "features": vector(np.float16),
        "boxes": vector(np.float32),
        "size": vector(np.int32),
    }

    origin_of = staticmethod(feature_origin)

    def __init__(self, *, wanted: Names | None = None, **options: Any) -> None:
        """With `wanted`, the images are looked up by the ids and names that dialogs give them."""
        super().__init__(**options)
        self._wanted = self._original_state["wanted"] = wanted

    @classmethod
    def source_files(cls, folder: Path, split: str, source_version: str) -> list[Path]:
        """Returns the files that are marked for the split or, without any, the unmarked ones."""
        labels = {path: split_label(path) for path in feature_paths(folder)}
        for wanted in (split, None):
            if paths := [path for path, label in labels.items() if label == wanted]:
                return paths
        raise MissingFileError(f"Found no features for {split} at {folder}.")

    @property
    def width(self) -> int:
        return self.metadata["width"]

    @property
    def regions(self) -> int:
        """Returns the most regions that any image has."""
        return int(self.metadata["region_counts"].max())

    @property
    def kind(self) -> FeatureKind:
        return FeatureKind(self.width, self.metadata["backbone"])

    @functools.cached_property
    def row_of(self) -> dict[int, int]:
        """Returns the record of each image that has features."""
        counts = self.metadata["region_counts"]
        return {image_id: row for image_id, row in self._rows.items() if counts[row]}

    @property
    def faults(self) -> dict[int, str]:
        """Returns why each image that could not be stored was left empty."""
        faults = dict(self.metadata.get("faults", ()))
        return {image_id: faults[row] for image_id, row in self._rows.items() if row in faults}

    @functools.cached_property
    def _rows(self) -> dict[int, int]:
        held = names_by_id(self.metadata["image_ids"], self.metadata.get("image_names", ()))
        rows = {image_id: row for row, image_id in enumerate(held)}
        if self._wanted is None:
            return rows
        return {image_id: rows[own] for image_id, own in matched(self._wanted, held).items()}

    @functools.cached_property
    def fingerprints(self) -> np.ndarray:
        """Returns a number for each record that is equal for equal features, whatever their id."""
        if "fingerprints" in self.metadata:
            return self.metadata["fingerprints"]

        def feature_fingerprints(_: Path) -> list[int]:
            """Release 0.1.0 prepared none, so they are computed once from the records."""
            rows = progress(range(len(self.metadata["image_ids"])), "reading features")
            return [_fingerprint(self.record(row)["features"]) for row in rows]

        metadata = Path(self.data_dir, "metadata.npz")
        return np.array(remembered(feature_fingerprints, metadata, cache_folder()), np.uint64)

    def region_counts(self, image_ids: np.ndarray) -> np.ndarray:
        return self.metadata["region_counts"][[self.row_of[own] for own in image_ids.tolist()]]

    @property
    def has_boxes(self) -> bool:
        return bool(len(self.image(next(iter(self.row_of))).boxes))

    @property
    def has_classes(self) -> bool:
        return bool(self._classes.names)

    def classes(self, image_id: int) -> list[str]:
        """Returns the class name of each region that has one."""
        return self._classes.of(self.row_of[image_id])

    @functools.cached_property
    def _classes(self) -> RegionClasses:
        if "classes" in self.metadata:
            return RegionClasses(self.metadata["class_names"], self.metadata["classes"])
        # Release 0.1.0 prepared none, so they are read once from the source files.
        kept = cache_folder() / "region_classes" / f"{self.origin.digest}.json"
        if kept.exists():
            names, table = read_json(kept)
            return RegionClasses(names, np.array(table))
        paths, root = self.origin.paths, Path(self.data_dir_root)
        there = all(path.is_file() and not is_tsv(path) for path in paths)
        same = there and Origin.of(paths, root).digest == self.origin.digest
        files = open_features(paths, root) if same else []
        classes = RegionClasses.blank(files, len(self.metadata["image_ids"]))
        if classes.names:
            images = (own for file, part in _shards(files) for own in file.images(part))
            for row, image in enumerate(images):
                classes.enter(row, image.classes)
            write_json(kept, [classes.names, classes.table.tolist()], indent=None)
        return classes

    def image(self, image_id: int) -> Image:
        record = self.record(self.row_of[image_id])
        features, boxes = record["features"].reshape(-1, self.width), record["boxes"].reshape(-1, 4)
        return Image(image_id, features, boxes, record["size"])

    def _shard_iterators_per_split(self, dl_manager: object) -> dict[str, Any]:
        say(f"Preparing {', '.join(self.origin.files)}")
        files = open_features(self.origin.paths, Path(self.data_dir_root))
        image_ids = np.concatenate([file.image_ids for file in files])
        region_counts = np.zeros(len(image_ids), np.int32)
        fingerprints = np.zeros(len(image_ids), np.uint64)
        self.metadata.update(
            image_ids=image_ids, region_counts=region_counts, fingerprints=fingerprints
        )
        self.metadata.update(width=files[0].width, backbone=files[0].backbone)
        classes = RegionClasses.blank(files, len(image_ids))
        self.metadata.update(class_names=classes.names, classes=classes.table)
        faults: list[tuple[int, str]] = []
        names = [name for file in files for name in file.image_names.values()]
        self.metadata.update(faults=faults, image_names=names * any(file.names for file in files))
        rows = iter(progress(range(len(image_ids)), desc="converting features", unit="image"))

        def shard(file: FeatureFile, part: slice) -> Iterator[tuple[int, dict[str, Any]]]:
            for image in file.images(part):
                row = next(rows)
                try:
                    image = image.in_half_precision()
                except UserError as error:  # It matters only if a dialog needs the image.
                    faults.append((row, str(error)))
                    if len(faults) == row + 1 == _UNFIT_IN_A_ROW:
                        raise UserError(f"{file.path}: image {names[row]}: {error}") from error
                    image = image.emptied().in_half_precision()
                region_counts[row] = len(image.features)
                fingerprints[row] = _fingerprint(image.features)
                classes.enter(row, image.classes)
                yield image.image_id, flattened({key: getattr(image, key) for key in self.FEATURES})

        return {self.SPLIT: [functools.partial(shard, *own) for own in _shards(files)]}


def _shards(files: Sequence[FeatureFile]) -> Iterator[tuple[FeatureFile, slice]]:
    for file in files:
        step = max(NUMBERS_PER_SHARD // (int(file.region_counts.max(initial=1)) * file.width), 1)
        for start in range(0, len(file.image_ids), step):
            yield file, slice(start, start + step)


def _fingerprint(features: np.ndarray) -> int:
    return int.from_bytes(hashlib.sha256(features.tobytes()).digest()[:8])
