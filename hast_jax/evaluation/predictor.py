"""Scores the options of a whole split."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from hast_jax.core import hosts, parallel
from hast_jax.core.console import progress
from hast_jax.core.padding import pad_rows
from hast_jax.data.batch import Batch, Sentences
from hast_jax.data.batching import pack_answers
from hast_jax.data.loader import Loader, stack
from hast_jax.data.size_classes import largest
from hast_jax.data.split import Split
from hast_jax.errors import fitting_in_memory
from hast_jax.evaluation.likelihoods import LikelihoodPredictor
from hast_jax.evaluation.split_scorer import Scoring, SplitScorer
from hast_jax.models.network import Network, Params

# What one device takes at a time. They bound memory for any pool and any `eval_batch_size`.
ANSWERS_PER_BLOCK = 4096
GENERATIVE_DIALOGS = 16
_LESS_MEMORY = "Lower eval_batch_size, which `evaluate` takes as --eval_batch_size."


class AnswerEncoder:
    """Encodes any number of answers [S, L], a block to a device at a time."""

    def __init__(self, model: Network, answers: np.ndarray) -> None:
        local = parallel.device_count()
        devices, layout = local * hosts.count(), model.layout(training=False)
        turns = -(-len(answers) // (devices * ANSWERS_PER_BLOCK))
        size = -(-len(answers) // (devices * turns))
        tokens = pad_rows(answers, turns * devices * size).reshape(-1, size, answers.shape[1])
        layout.packer.expect_answers(answers)
        packed = [pack_answers(block, layout) for block in tokens]
        sizes = largest([own.sizes() for own in packed])
        self._blocks = [
            stack([own.padded(sizes) for own in packed[start : start + local]])
            for start in range(hosts.index() * local, len(packed), devices)
        ]
        self._count = len(answers)

        @parallel.map_batches
        def encode(params: Params, answers: Sentences) -> Any:
            return model.apply({"params": params}, answers, method="encode_answers")

        self._encode = encode

    def vectors(self, params: Params) -> np.ndarray:
        blocks = [
            hosts.gather(self._encode(params, block))
            for block in progress(self._blocks, "encoding answers")
        ]
        return np.concatenate(blocks).reshape(-1, blocks[0].shape[-1])[: self._count]


class Predictor(SplitScorer):
    """Encodes each answer of the split once. Keep it to evaluate again without compiling."""

    def __init__(self, model: Network, split: Split, batch_size: int, withhold: str = "") -> None:
        devices, self._answers = parallel.device_count(), None
        self.split = split
        if model.scorer.generative:
            batch_size = min(batch_size, hosts.count() * devices * GENERATIVE_DIALOGS)
        if model.encodes_answers:
            self._answers = AnswerEncoder(model, split.answers)
        layout = model.layout(training=False, withhold=withhold)
        self._loader = Loader(split, batch_size, devices, layout)

        @functools.cache
        def scorer(rerank: bool) -> Callable[..., Any]:
            def score(shared: tuple[Params, jax.Array | None], batch: Batch) -> Any:
                return model.apply({"params": shared[0]}, batch, shared[1], rerank)

            return parallel.map_batches(score)

        self._scorer = scorer

    @fitting_in_memory(_LESS_MEMORY)
    def scoring(self, params: Params, rerank: bool = True, top: int | None = None) -> Scoring:
        params = parallel.replicate(params)
        vectors = self._answers and parallel.replicate(self._answers.vectors(params))
        return functools.partial(
            self._scores, functools.partial(self._scorer(rerank), (params, vectors))
        )

    @fitting_in_memory(_LESS_MEMORY)
    def _scores(self, score: Callable[[Batch], Any], split: Split) -> list[np.ndarray]:
        loader = self._loader if split is self.split else self._loader.for_variants(split)
        shape = len(split), self.split.scored_rounds, split.candidates
        results: list[np.ndarray] = []
        for indices, batch in progress(loader.in_order(), "evaluating", loader.steps_per_epoch):
            stages = hosts.gather(score(batch))
            results = results or [np.full(shape, -np.inf, np.float32) for _ in stages]
            for result, scores in zip(results, stages, strict=True):
                # Withholding the history makes each round a row of the batch.
                rows = scores.reshape(len(scores) * loader.share_of(indices), -1, split.candidates)
                result[indices, : rows.shape[1]] = rows[: len(indices)]
            if np.isnan(stages).any():
                raise FloatingPointError("the model's scores are not finite")
        return results


def predictor_of(model: Network, split: Split, batch_size: int, withhold: str = "") -> SplitScorer:
    if model.frozen:
        return LikelihoodPredictor(model.frozen, split, withhold)
    return Predictor(model, split, batch_size, withhold)
