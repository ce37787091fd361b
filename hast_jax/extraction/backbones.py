"""The pretrained networks by name, and how a batch of photos becomes their features."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import flax.errors
import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from hast_jax.core import parallel
from hast_jax.errors import UserError
from hast_jax.extraction.backbone import Backbone
from hast_jax.extraction.detr import Detr
from hast_jax.extraction.dinov2 import Dinov2
from hast_jax.extraction.idefics3 import Idefics3
from hast_jax.extraction.photos import users_photo
from hast_jax.extraction.vgg import Vgg16
from hast_jax.pretrained.chat_model import DEFAULT_MODEL, IMAGE_TOKENS, ChatModel
from hast_jax.pretrained.hub import ModelSource
from hast_jax.pretrained.weights import CONFIG, TENSORS, Params, Weights
from hast_jax.tfds_builders import feature_files

_FILES = CONFIG, TENSORS
type Opener = Callable[[Path | None], Backbone]  # It takes the folder that `--weights` names.


def _published(repository: str, kind: Callable[..., Backbone], **options: object) -> Opener:
    def opened(folder: Path | None) -> Backbone:
        folder = folder or ModelSource(repository, _FILES, "--weights").file(TENSORS).parent
        return kind(Weights(folder, "--weights", "--backbone and --weights"), **options)

    return opened


def _image_tokens(folder: Path | None) -> Backbone:
    return Idefics3(ChatModel.find(str(folder or DEFAULT_MODEL), option="--model"))


BACKBONES: dict[str, Opener] = {
    "dinov2-small": _published("facebook/dinov2-small", Dinov2, name="dinov2-small"),
    "dinov2-base": _published("facebook/dinov2-base", Dinov2, name="dinov2-base"),
    "vgg16-pool5": _published("timm/vgg16.tv_in1k", Vgg16, fc7=False),
    "vgg16-fc7": _published("timm/vgg16.tv_in1k", Vgg16, fc7=True),
    "detr-resnet-50": _published("facebook/detr-resnet-50", Detr),
    IMAGE_TOKENS: _image_tokens,
}


class Extractor:
    """A backbone with its weights, which reach the devices when first used."""

    def __init__(self, name: str, weights: Path | None = None) -> None:
        if name not in BACKBONES:
            raise UserError(f'There is no backbone "{name}". Use one of {", ".join(BACKBONES)}.')
        self.name, self.backbone = name, BACKBONES[name](weights)
        self.digest = self.backbone.weights.digest
        self._mapped = parallel.map_batches(self._forward)

    def features(self, photo: Image.Image) -> tuple[np.ndarray, np.ndarray]:
        """Returns features [R, F] in half precision, and boxes [R, 4]."""
        image = self.regions(photo)
        return image.features, image.boxes

    def regions(self, photo: Image.Image | str) -> feature_files.Image:
        """Returns what a feature file would hold of the photo, class names included."""
        photo = users_photo(photo)
        [features], findings = self.batch_features([self.pixels(photo)], 1)
        details = self.backbone.details(np.array([photo.size]), findings)
        [count], [classes] = details.get("num_boxes", [None]), details.get("classes", [[]])
        names = [self.backbone.class_names[own] for own in classes if own >= 0]
        parts = features[:count], details["boxes"][0, :count], np.array(photo.size, np.int32)
        return feature_files.Image(0, *parts, names)

    def pixels(self, photo: Image.Image) -> np.ndarray:
        return np.asarray(self.backbone.resized(photo))

    def batch_features(self, pixels: Sequence[np.ndarray], batch_size: int) -> list[np.ndarray]:
        """Returns the backbone's `regions`. A short batch is padded, so as to compile nothing."""
        devices = parallel.device_count()
        sides = np.ones((batch_size + -batch_size % devices, 2), np.int32)
        sides[: len(pixels)] = np.reshape([own.shape[:2] for own in pixels], (-1, 2))
        batch = np.zeros((len(sides), *self.backbone.canvas(*sides.max(axis=0)), 3), np.uint8)
        for canvas, own in zip(batch, pixels, strict=False):
            canvas[: len(own), : own.shape[1]] = own
        results = self._mapped(self._params, parallel.dealt_out((batch, sides)))
        features, findings = (np.concatenate(np.asarray(own))[: len(pixels)] for own in results)
        if not np.isfinite(features).all():
            reason = "it gives features that half precision cannot hold"
            raise self.backbone.weights.unsuitable(reason)
        return [features, findings]

    @functools.cached_property
    def _params(self) -> Params:
        blank = np.zeros((1, *self.backbone.canvas(1, 1), 3), np.uint8), np.ones((1, 2), np.int32)
        try:
            params = self.backbone.load()
            jax.eval_shape(self._forward, params, blank)
        except (flax.errors.ScopeParamShapeError, ValueError) as error:
            raise self.backbone.weights.unsuitable("its layers have other shapes") from error
        return parallel.replicate(params)

    def _forward(self, params: Params, photos: tuple[jax.Array, jax.Array]) -> list[jax.Array]:
        # Accelerators round products by default, and their features would differ from a CPU's.
        with jax.default_matmul_precision("highest"):
            features, findings = self.backbone.regions(params, *photos)
        return [features.astype(jnp.float16), findings]
