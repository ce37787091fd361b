"""Ranks a split's options by their likelihood under a published model."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hast_jax.api.pretrained_model import PretrainedModel
from hast_jax.api.request import Request
from hast_jax.core.console import progress, say
from hast_jax.core.files import local_path
from hast_jax.core.padding import NONE
from hast_jax.data.preparation import prepare_split
from hast_jax.data.split import Split
from hast_jax.errors import UserError
from hast_jax.evaluation.overlap import Seen
from hast_jax.evaluation.own_photos import require_own_photos
from hast_jax.evaluation.scorecard import RESULT_FILES, Scorecard
from hast_jax.extraction.photos import open_photos
from hast_jax.models.language.cached_text import CachedText
from hast_jax.models.language.language_model import LanguageModel
from hast_jax.models.language.prompts import answer_ids, as_sentence, prompt_of
from hast_jax.tasks.visdial.data import VisdialData
from hast_jax.tasks.visdial.task import Visdial
from hast_jax.text.tokenizer import SPECIAL_WORDS, Tokenizer


def evaluate_pretrained(
    name: str, request: Request, images: Sequence[str], limit: int | None
) -> dict[str, Any]:
    """With `images`, only the dialogs that have a photo there are scored."""
    if not request.source_dir:
        raise UserError("--model needs the folder of the dialogs. Give --source_dir.")
    if request.phase or request.features or request.withhold in ("answers", "class_names"):
        raise UserError("--model has no --phase or --features, and withholds history or image.")
    output, open_split = (
        request.named_output(RESULT_FILES),
        functools.partial(split_of_texts, request),
    )
    split, labels = open_split(request.split).by_image_id(), dict[str, Any](request.labels)
    with open_photos(list(map(local_path, images))) as photos:
        if photos:
            require_own_photos(photos, split, request.split, open_split)
            split, labels["without_photo"] = _with_photos(split, list(photos))
        split, model = split.subset(slice(limit)), PretrainedModel(name)
        sees = bool(photos) and request.withhold != "image"
        say(f"Evaluating {name}, {'with' if sees else 'without'} photos.")
        scores = np.full((len(split), split.rounds, split.candidates), -np.inf, np.float32)
        for index, image_id in enumerate(progress(split.image_ids.tolist(), "Ranking")):
            image = model.look_at(photos[image_id].read() if sees else None)
            by_round = dialog_scores(model.language_model, image, split, index, request.withhold)
            for t, own in by_round.items():
                scores[index, t, : len(own)] = own
    labels |= {"model": name, "photos": sees}
    return Scorecard(Visdial(), split, Seen()).write([scores], labels, output)


def dialog_scores(
    model: LanguageModel, image: Any, split: Split, index: int, withhold: str = ""
) -> dict[int, np.ndarray]:
    """Returns the scores of the options, for each round that has any."""
    dialog, caption = split.dialog(index), split.caption_text(index)
    questions = [as_sentence(split.question_texts[own], "?") for own in dialog.questions]
    answers = ["" if own == NONE else split.answer_texts[own] for own in dialog.answers]
    pairs, rounds = list(zip(questions, answers, strict=True)), {}
    for t in np.flatnonzero(dialog.option_counts).tolist():
        history = [] if withhold == "history" else pairs[:t]
        options = [split.answer_texts[own] for own in dialog.options[t, : dialog.option_counts[t]]]
        prompt = prompt_of(model, image is not None, caption, history, questions[t])
        rounds[t] = prompt.ids, answer_ids(model, options)
    scores = CachedText(model, image).likelihoods(list(rounds.values())) if rounds else []
    return dict(zip(rounds, scores, strict=True))


def split_of_texts(request: Request, name: str) -> Split:
    data = VisdialData(
        source_dir=request.source_dir,
        data_dir=request.data_dir,
        version=request.version or "auto",
        features="none",
    )
    # The model reads the split's texts with its own tokenizer, so the split needs no vocabulary.
    return data.open_split(prepare_split(data, name, {}), Tokenizer(SPECIAL_WORDS))


def _with_photos(split: Split, image_ids: Sequence[int]) -> tuple[Split, int]:
    """Also returns how many dialogs are left out."""
    has_photo = np.isin(split.image_ids, image_ids)
    if not has_photo.any():
        raise UserError("--images holds no photo of these dialogs. Check --split.")
    if lacking := int(np.sum(~has_photo)):
        say(f"{lacking:,} of {len(split):,} dialogs have no photo, and are left out.")
    return split.subset(has_photo), lacking
