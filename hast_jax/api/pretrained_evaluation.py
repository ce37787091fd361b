"""A published model on a split of VisDial, for `evaluate` and `report`."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hast_jax.api.pretrained_model import PretrainedModel
from hast_jax.api.request import Request
from hast_jax.core.console import say
from hast_jax.core.files import local_path
from hast_jax.data.preparation import prepare_split
from hast_jax.data.split import Split
from hast_jax.errors import UserError
from hast_jax.evaluation.likelihoods import ImageTokens, likelihoods
from hast_jax.evaluation.overlap import Seen
from hast_jax.evaluation.own_photos import photos_of_split
from hast_jax.evaluation.scorecard import RESULT_FILES, Scorecard
from hast_jax.extraction.photos import PhotoFile, open_photos
from hast_jax.pretrained.chat_model import ChatModel
from hast_jax.pretrained.chat_tokenizer import ChatTokenizer
from hast_jax.tasks.visdial.data import VisdialData
from hast_jax.tasks.visdial.task import Visdial
from hast_jax.text.tokenizer import SPECIAL_WORDS, Tokenizer

_PHOTOS_KEPT = 64  # A report comes back to the photos of the dialogs that it changes.


class PretrainedOnSplit:
    """With `photos`, the split keeps only the dialogs that have one."""

    def __init__(self, name: str, request: Request, photos: Mapping[int, PhotoFile]) -> None:
        if not (request.source_dir or request.dialogs):
            raise UserError("--model needs the dialogs. Give --source_dir or --dialogs.")
        of_a_run = request.phase, request.features, request.statuses, request.checkpoint == "latest"
        if any(of_a_run) or request.withhold == "class_names":
            raise UserError(
                "--model has no --phase, --checkpoint, --features, --statuses or class names."
            )
        tokenizer = ChatTokenizer.of(ChatModel.find(name, with_weights=False, option="--model"))
        self.split = _open_split(request, tokenizer, request.split).by_image_id()
        self._withhold = request.withhold
        sees = bool(photos) and request.withhold != "image"
        self.labels: dict[str, Any] = {**request.labels, "model": name, "photos": sees}
        if photos:
            by_name = dataclasses.replace(request, dialogs="", dense="")
            for_ids = functools.partial(_open_split, by_name, Tokenizer(SPECIAL_WORDS))
            photos = photos_of_split(photos, self.split, request.split, for_ids)
            self.split, self.labels["without_photo"] = _with_photos(self.split, list(photos))
        self._name, self.photos = name, photos
        look = functools.lru_cache(_PHOTOS_KEPT)(
            lambda id_: self._model.look_at(photos[id_].read())
        )
        self._look: ImageTokens | None = look if sees else None
        say(f"Scoring with {name}, {'with' if sees else 'without'} photos.")

    @functools.cached_property
    def _model(self) -> PretrainedModel:
        """The long download of the weights waits until the data has passed every check."""
        return PretrainedModel(self._name)

    def scores(self, split: Split, top: int | None = None) -> list[np.ndarray]:
        return [likelihoods(self._model.language_model, split, self._look, self._withhold, top)]


def evaluate_pretrained(
    name: str, request: Request, images: Sequence[str], limit: int | None, subsets: Sequence[str]
) -> dict[str, Any]:
    output, task = request.named_output(RESULT_FILES), Visdial()
    with open_photos(list(map(local_path, images))) as photos:
        model = PretrainedOnSplit(name, request, photos)
        split = model.split.subset(slice(limit))
        scorecard = Scorecard(task, split, Seen(), subsets)

        def score(splits: Sequence[Split]) -> list[np.ndarray]:
            # Pruning always keeps a round's first choice, which its own history needs.
            return model.scores(splits[0], top=None if output else 0)

        scores = task.own_history_scores([split], score) if request.own_history else score([split])
    return scorecard.write(scores, model.labels, output)


def _open_split(request: Request, tokenizer: Tokenizer, name: str) -> Split:
    data = request.data.applied_to(VisdialData(features="none"), name)
    data = dataclasses.replace(data, source_dir=data.source_dir or ".")
    return data.open_split(prepare_split(data, name, {}), tokenizer)


def _with_photos(split: Split, image_ids: Sequence[int]) -> tuple[Split, int]:
    """Also returns how many dialogs are left out."""
    has_photo = np.isin(split.image_ids, image_ids)
    if not has_photo.any():
        raise UserError("--images holds no photo of these dialogs. Check --split.")
    if lacking := int(np.sum(~has_photo)):
        say(f"{lacking:,} of {len(split):,} dialogs have no photo, and are left out.")
    return split.subset(has_photo), lacking
