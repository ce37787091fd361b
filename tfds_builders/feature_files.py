"""What every layout of image features is read into."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hast_jax.core import limits
from hast_jax.errors import UserError


class Image(NamedTuple):
    image_id: int
    features: np.ndarray  # [R, F] float16; no rows if the file holds nothing for the image
    boxes: np.ndarray  # [R, 4] as in the file, or [0, 4]
    size: np.ndarray  # width and height, or empty
    classes: Sequence[str] = ()  # the class name of each region that has one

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
    path: Path
    image_ids: np.ndarray
    region_counts: np.ndarray  # at most, before zero rows are dropped
    width: int
    backbone: str
    class_names: Sequence[str] = dataclasses.field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        require_sizes(len(self.image_ids), self.region_counts.max(), self.width)

    @property
    def kind(self) -> FeatureKind:
        return FeatureKind(self.width, self.backbone)

    def images(self, rows: slice) -> Iterator[Image]:
        raise NotImplementedError


def require_sizes(images: int, regions: int, width: int) -> None:
    limits.require_at_most(images, limits.IMAGES, "images")
    limits.require_at_most(regions, limits.REGIONS, "regions to an image")
    limits.require_at_most(width, limits.FEATURE_WIDTH, "numbers to a region")


def make_image(image_id: int, features: np.ndarray, boxes: np.ndarray, size: list[int]) -> Image:
    """Makes an image in half precision. Extractors leave zeros for one that they failed on."""
    half, largest = np.finfo(np.float16), np.abs(features).max(initial=0)
    if largest == 0:
        features, boxes = features[:0], boxes[:0]
    elif not float(half.smallest_normal) <= largest <= float(half.max):
        raise UserError(
            f"the largest feature of image {image_id} is {largest}, which half precision "
            "cannot hold. Rescale the features, or extract them again."
        )
    boxes = boxes.astype(np.float32)
    return Image(image_id, features.astype(np.float16), boxes, np.array(size, np.int32))


def id_in_name(name: str) -> int:
    """Returns the id of `132417`, `132417.0` or `COCO_train2014_000000132417.jpg`."""
    match = re.fullmatch(r"(?:[a-z]\w*_)?(\d{1,18})(?:\.0*|\.[a-z]+)?", name.strip(), re.IGNORECASE)
    if not match:
        raise UserError(f"image ids must be whole numbers or COCO's file names, not {name!r:.40}.")
    return int(match[1])


def split_named(text: str) -> str | None:
    """Returns the VisDial v1.0 split that a name speaks of, if it is just one."""
    # All of COCO 2014, its val part too, lies in VisDial's train split.
    text = re.sub(r"trainval|val2014|karpathy_(val|test)", "train", text.lower())
    labels = set(re.findall(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])", text))
    return labels.pop() if len(labels) == 1 else None
