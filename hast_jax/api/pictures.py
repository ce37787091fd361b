"""The regions that a conversation is about: from a photo, an image id or an array."""

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hast_jax.core.files import local_path
from hast_jax.core.image_names import matched
from hast_jax.data.split import BOXES, CLASS_NAMES
from hast_jax.errors import MissingFileError, UserError, error_context
from hast_jax.runs.trained_run import DataChoice, TrainedRun
from hast_jax.tfds_builders.dialogs import DialogKey
from hast_jax.tfds_builders.feature_files import FeatureKind, Image, require_sizes

if TYPE_CHECKING:
    from hast_jax.extraction.backbones import Extractor


class Pictures:
    def __init__(self, trained: TrainedRun, data: DataChoice, weights: str) -> None:
        self._trained, self._weights, self._kind = trained, weights, trained.record.features
        self._split = functools.cache(lambda name: trained.split(name, data))

    def of_features(self, features: Any, boxes: Any, classes: Sequence[str] | None) -> Image:
        self._require_sight()
        regions = np.atleast_2d(np.asarray(features, np.float32))
        if regions.ndim != 2 or not regions.any():
            raise UserError(f"The features must be regions x width, not all zero: {regions.shape}.")
        require_sizes(1, *regions.shape)
        FeatureKind(regions.shape[1]).require(
            FeatureKind(self._kind.width), "the array", "the run's"
        )
        corners = np.zeros((0, 4)) if boxes is None else np.asarray(boxes, np.float32)
        if boxes is not None and (
            corners.shape != (len(regions), 4) or not np.isfinite(corners).all()
        ):
            raise UserError(f"The boxes must be {len(regions)} x 4 numbers, not {corners.shape}.")
        if corners.max(initial=0) > 2:
            raise UserError("The boxes must run from 0 to 1. Divide them by the image's size.")
        if classes is not None and (isinstance(classes, str) or len(classes) != len(regions)):
            raise UserError(f"The classes must be a list of {len(regions)} names.")
        record, real = self._trained.record, regions.any(axis=1)
        given = [BOXES] * (boxes is not None) + [CLASS_NAMES] * (classes is not None)
        record.require_details(given, "the features without boxes= and classes=")
        with error_context("The array of features"):
            image = Image(0, regions, corners).without_padding().in_half_precision()
        if classes is None or CLASS_NAMES not in record.region_details:
            return image
        return image._replace(classes=list(map(str, itertools.compress(classes, real))))

    def of_photo(self, photo: Any) -> Image:
        """`photo` is a file or a Pillow image."""
        self._require_sight()
        if not self._kind.backbone:
            raise UserError(
                f"{self._trained.path} was trained on features that `extract` did not make, so "
                "it cannot make the like from a photo. Give the image id of a prepared image."
            )
        record, extractor = self._trained.record, self._extractor
        given = [BOXES] + [CLASS_NAMES] * bool(extractor.backbone.class_names)
        record.require_details(given, f"the features of {self._kind.backbone}")
        image = extractor.regions(photo)
        return image if CLASS_NAMES in record.region_details else image._replace(classes=())

    def of_id(self, image_id: int | str, split: str = "") -> tuple[Image | None, str]:
        """Also returns its dialog's caption. Val comes first, since ids repeat across splits."""
        names, absent = [split] if split else ["val", "train", "test"], []
        key = DialogKey.of({"image_id": str(image_id)})
        wanted = {key.image_id: str(key.image)}
        for name in names:
            try:
                found = self._split(name)
            except MissingFileError as error:
                absent.append(error)
                continue
            for own in matched(wanted, found.image_names, renamed_root=False).values():
                index = int(np.argmax(found.image_ids == own))
                return found.images and found.picture(index), found.caption_text(index)
        if len(absent) == len(names):
            raise absent[0]
        raise UserError(f"Image {image_id} has no dialog in the run's data ({', '.join(names)}).")

    @functools.cached_property
    def _extractor(self) -> Extractor:
        from hast_jax.extraction.backbones import Extractor

        name, _, digest = self._kind.backbone.partition(" ")
        folder = local_path(self._weights) if self._weights else None
        if frozen := self._trained.model.frozen:
            if folder:
                raise UserError("A vlm run sees with its own copy of the model. Drop --weights.")
            folder = frozen.format.published.folder
        extractor = Extractor(name, folder)
        if extractor.digest != digest:
            raise UserError(
                f"The run's features come from other weights of {name} ({digest}, not "
                f"{extractor.digest}). Name their folder with --weights."
            )
        return extractor

    def _require_sight(self) -> None:
        if not self._kind.width:
            raise UserError(f"{self._trained.path} has data.features=none, and sees no image.")
