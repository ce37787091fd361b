"""An image as bottom-up attention writes it, with its arrays in base64. TSV and LMDB hold these."""

from typing import Any, NamedTuple

import numpy as np
import pybase64

from hast_jax.errors import UserError
from hast_jax.tfds_builders.feature_files import Image

type Packed = bytes | str | np.ndarray


def damaged(problem: object) -> UserError:
    return UserError(f"it is cut off or damaged ({problem}). Download or copy the file again.")


class EncodedImage(NamedTuple):
    size: list[int]
    regions: int
    boxes: Packed
    features: Packed

    @classmethod
    def of(cls, width: Any, height: Any, regions: Any, *arrays: Packed) -> EncodedImage:
        try:
            *size, count = (int(float(own)) for own in (width, height, regions))
        except (TypeError, ValueError, OverflowError) as error:
            raise UserError("the image's sides and its number of boxes must be numbers.") from error
        if not all(isinstance(own, bytes | str | np.ndarray) for own in arrays):
            raise UserError("the boxes and the features must be arrays, or text in base64.")
        return cls(size, count, *arrays)

    def width(self) -> int:
        """Works out the features' width without decoding them."""
        if isinstance(self.features, np.ndarray):
            numbers, spare = self.features.size, 0
        else:
            padding = str(self.features[-2:]).count("=")
            numbers, spare = divmod(len(self.features) * 3 - 4 * padding, 16)
        if spare or not numbers or self.regions < 1 or numbers % self.regions:
            raise damaged(f"its features do not fill {self.regions} regions")
        return numbers // self.regions

    def image(self, image_id: int) -> Image:
        try:
            features = _decoded(self.features).reshape(self.regions, self.width())
            boxes = _decoded(self.boxes).reshape(self.regions, 4)
        except ValueError as error:
            raise damaged(error) from error
        return Image(image_id, features, boxes, np.array(self.size))


def _decoded(packed: Packed) -> np.ndarray:
    if isinstance(packed, np.ndarray):
        return np.asarray(packed, np.float32)
    # The standard library decodes 13 times slower, which would halve the rate of preparing.
    return np.frombuffer(pybase64.b64decode(packed, validate=True), "<f4")
