"""The TFDS builder for image features."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from hast_jax.console import progress, say
from hast_jax.errors import UserError
from hast_jax.tfds_builders.base import SourceBuilder, flattened, vector
from hast_jax.tfds_builders.feature_files import FeatureFile

# TFDS holds a whole shard in memory while it writes.
NUMBERS_PER_SHARD = 2**26


class ImageFeatures(SourceBuilder):
    """Region features in half precision, a record for each image, without padding.

    They are apart from the dialogs, so that neither is prepared again when the other changes.
    """

    VERSION = tfds.core.Version("1.0.0")
    SPLIT = "images"
    FEATURES: ClassVar[dict[str, Any]] = {
        "image_id": np.int64,
        "features": vector(np.float16),
        "boxes": vector(np.float32),
        "size": vector(np.int32),
    }

    @property
    def width(self) -> int:
        return self.metadata["width"]

    @property
    def regions(self) -> int:
        """The most that any image has."""
        return int(self.metadata["region_counts"].max())

    def features(self, row: int) -> np.ndarray:
        return self.record(row)["features"].reshape(-1, self.width)

    def rows_of(self, image_ids: np.ndarray) -> list[int]:
        """The record of each image. One without features is an error."""
        held = zip(self.metadata["image_ids"].tolist(), self.metadata["region_counts"], strict=True)
        row_of = {image_id: row for row, (image_id, regions) in enumerate(held) if regions}
        require_images(image_ids, np.array(list(row_of), np.int64), self.origin.files)
        return [row_of[image_id] for image_id in image_ids.tolist()]

    def _shard_iterators_per_split(self, dl_manager: object) -> dict[str, Any]:
        say(f"Preparing {', '.join(self.origin.files)}")
        files = [FeatureFile.open(path) for path in self.origin.paths]
        image_ids = np.concatenate([file.image_ids for file in files])
        _check_together(files, image_ids)
        region_counts = np.zeros(len(image_ids), np.int32)
        self.metadata.update(image_ids=image_ids, region_counts=region_counts, width=files[0].width)
        rows = iter(progress(range(len(image_ids)), desc="converting features", unit="image"))

        def shard(file: FeatureFile, part: slice) -> Iterator[tuple[int, dict[str, Any]]]:
            for image in file.images(part):
                region_counts[next(rows)] = len(image.features)
                yield image.image_id, flattened(image._asdict())

        shards = []
        for file in files:
            step = max(NUMBERS_PER_SHARD // (file.regions * file.width), 1)
            for start in range(0, len(file.image_ids), step):
                shards.append(functools.partial(shard, file, slice(start, start + step)))
        return {self.SPLIT: shards}


def require_images(needed: np.ndarray, held: np.ndarray, files: Sequence[object]) -> None:
    missing = needed[~np.isin(needed, held)]
    if len(missing):
        raise UserError(
            f"{len(missing)} of {len(needed)} images have no features, or only zeros, in "
            f"{', '.join(map(str, files))}; the first are {missing[:5].tolist()}. "
            "Add them, or point data.features at this split's file."
        )


def _check_together(files: list[FeatureFile], image_ids: np.ndarray) -> None:
    cure = "Set data.features to the files of one extraction."
    if len({file.width for file in files}) > 1:
        widths = ", ".join(f"{file.path} has {file.width}" for file in files)
        raise UserError(f"The features differ in width: {widths}. {cure}")
    distinct, times = np.unique(image_ids, return_counts=True)
    for repeated in distinct[times > 1]:
        holders = " and ".join(str(file.path) for file in files if repeated in file.image_ids)
        raise UserError(f"Image {repeated} occurs more than once in {holders}. {cure}")
