"""What every layout of image features is read into."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hast_jax.core import limits
from hast_jax.core.image_names import ImageName, Names, matched, names_by_id
from hast_jax.errors import UserError


class Image(NamedTuple):
    image_id: int
    features: np.ndarray  # [R, F]; no rows if the file holds nothing for the image
    boxes: np.ndarray = np.zeros((0, 4))  # [R, 4] as in the file, or [0, 4]
    size: np.ndarray = np.zeros(0)  # width and height, or empty
    classes: Sequence[str] = ()  # the class name of each region that has one

    def without_padding(self) -> Image:
        real = self.features.any(axis=-1)
        return self._replace(
            features=self.features[real], boxes=self.boxes[real[: len(self.boxes)]]
        )

    def emptied(self) -> Image:
        return self._replace(features=self.features[:0], boxes=self.boxes[:0], classes=())

    def in_half_precision(self) -> Image:
        """Returns the image as it is stored. Extractors leave zeros for one that they failed on."""
        half, largest = np.finfo(np.float16), np.abs(self.features).max(initial=0)
        if largest and not float(half.smallest_normal) <= largest <= float(half.max):
            raise UserError(
                f"its largest feature is {largest}, which half precision cannot hold. "
                "Rescale the features, or extract them again."
            )
        image = self if largest else self.emptied()
        return image._replace(
            features=image.features.astype(np.float16),
            boxes=image.boxes.astype(np.float32),
            size=image.size.astype(np.int32),
        )

    def unit_boxes(self) -> np.ndarray:
        """Returns the corners from 0 to 1. Feature files give them so, or in pixels."""
        if self.boxes.max(initial=0) <= 2:
            return self.boxes
        known = len(self.size) and self.size.all()
        return self.boxes / np.tile(
            self.size if known else self.boxes[:, 2:].max(axis=0).clip(1), 2
        )


class FeatureKind(NamedTuple):
    """What features must share for one model to read them."""

    width: int = 0
    backbone: str = ""  # with its weights' digest, where `extract` made them

    def require(self, wanted: FeatureKind, path: object, whose: str) -> None:
        if self != wanted:
            raise UserError(
                f"The features in {path} are {self}, but {whose} are {wanted}. "
                "Use features of the same extraction."
            )

    def __str__(self) -> str:
        source = f", from {self.backbone}" if self.backbone else ""
        return f"{self.width} wide{source}" if self.width else "absent"


@dataclasses.dataclass(frozen=True)
class FeatureFile:
    """Each layout has a subclass. It reads a few images at a time, and never the whole file."""

    path: Path
    image_ids: np.ndarray
    region_counts: np.ndarray  # at most, before zero rows are dropped
    width: int
    _: dataclasses.KW_ONLY
    backbone: str = ""
    names: Sequence[str] = ()  # of the images, if the file has more than numbers
    class_names: Sequence[str] = ()

    def __post_init__(self) -> None:
        require_sizes(len(self.image_ids), self.region_counts.max(), self.width)

    @classmethod
    def open(cls, path: Path, data_dir: Path) -> FeatureFile:
        """Checks the layout and lists the images. What is slow to find is kept in `data_dir`."""
        raise NotImplementedError

    @classmethod
    def stored_in(cls, path: Path) -> list[Path]:
        """Returns the files on disk whose content decides the images."""
        return [path]

    @property
    def kind(self) -> FeatureKind:
        return FeatureKind(self.width, self.backbone)

    @property
    def image_names(self) -> Names:
        return names_by_id(self.image_ids, self.names)

    def images(self, rows: slice) -> Iterator[Image]:
        raise NotImplementedError


def require_sizes(images: int, regions: int, width: int) -> None:
    limits.require_at_most(images, limits.IMAGES, "images")
    limits.require_at_most(regions, limits.REGIONS, "regions to an image")
    limits.require_at_most(width, limits.FEATURE_WIDTH, "numbers to a region")


def ids_of(names: Sequence[str]) -> np.ndarray:
    return np.array([ImageName.of(name).id for name in names], np.int64)


def held_images(wanted: Names, files: Sequence[FeatureFile]) -> np.ndarray:
    """Returns the ids among `wanted` for which those files have regions."""
    names = {key: name for file in files for key, name in file.image_names.items()}
    filled = {own for file in files for own in file.image_ids[file.region_counts > 0].tolist()}
    return np.array([key for key, own in matched(wanted, names).items() if own in filled], np.int64)


def split_named(text: str) -> str | None:
    """Returns the VisDial v1.0 split that a name speaks of, if it is just one."""
    # All of COCO 2014, its val part too, lies in VisDial's train split.
    text = re.sub(r"trainval|val2014|karpathy_(val|test)", "train", text.lower())
    labels = set(re.findall(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])", text))
    return labels.pop() if len(labels) == 1 else None
