"""Scores the options of a whole split by their likelihood under a chat model."""

import functools
from collections.abc import Callable

import jax
import numpy as np

from hast_jax.core.console import progress
from hast_jax.core.padding import NONE, Array
from hast_jax.data.split import Split
from hast_jax.errors import fitting_in_memory
from hast_jax.evaluation.split_scorer import Scoring, SplitScorer
from hast_jax.models.language.cached_text import CachedText
from hast_jax.models.language.language_model import LanguageModel
from hast_jax.models.language.prompts import answer_ids, prompt_of
from hast_jax.models.language.pruning import Choice, pruned_scores
from hast_jax.models.network import Params
from hast_jax.tasks.visdial.chats import questions_of

type ImageTokens = Callable[[int], Array]  # It takes an image's id.


class LikelihoodPredictor(SplitScorer):
    """Serves a `vlm` run, whose weights are adapters on the published `model`."""

    def __init__(self, model: LanguageModel, split: Split, withhold: str = "") -> None:
        self._model, self.split, self._withhold = model, split, withhold

    def scoring(self, params: Params, rerank: bool = True, top: int | None = None) -> Scoring:
        model, images = self._model.with_merged(jax.device_get(params)), self.split.images
        tokens = images and (lambda image_id: images.image(image_id).features)
        return lambda split: [likelihoods(model, split, tokens, self._withhold, top)]


@fitting_in_memory("Choose a smaller model.")
def likelihoods(
    model: LanguageModel,
    split: Split,
    image_tokens: ImageTokens | None = None,
    withhold: str = "",
    top: int | None = None,
) -> np.ndarray:
    """Returns the scores [dialogs, T, N].

    With `top`, they are only exact enough for the metrics and for each round's `top` best options.
    """
    ids_of = functools.lru_cache(2**16)(functools.partial(answer_ids, model.format))

    @functools.lru_cache(1)  # The changed dialogs of a report follow one another.
    def text_about(image_id: int) -> tuple[CachedText, int]:
        image = image_tokens(image_id) if image_tokens and withhold != "image" else None
        return CachedText(model, image), 0 if image is None else len(image)

    scores = np.full((len(split), split.rounds, split.candidates), -np.inf, np.float32)
    for index in progress(range(len(split)), "ranking", unit="dialog"):
        dialog, questions = split.dialog(index), questions_of(split, index, withhold)
        (text, in_image), choices = text_about(dialog.image_id), {}
        for t in np.flatnonzero(dialog.option_counts).tolist():
            options = dialog.options[t, : dialog.option_counts[t]]
            whole = top is None or t in dialog.dense_rounds  # NDCG needs the order of all options.
            choices[t] = Choice(
                prompt_of(model.format, in_image, questions[t]).ids,
                [ids_of(split.answer_texts[own]) for own in options],
                NONE if whole else dialog.targets[t],
            )
        for t, own in zip(choices, pruned_scores(text, [*choices.values()], top or 0), strict=True):
            if np.isnan(own).any():
                raise FloatingPointError("the model's scores are not finite")
            scores[index, t, : len(own)] = own
    return scores
