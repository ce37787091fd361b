"""Scores the options of a whole split."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from hast_jax.console import progress
from hast_jax.data.batch import Answers, Batch
from hast_jax.data.loader import Loader, stack
from hast_jax.data.prefix_tree import chunk_width, pad_rows
from hast_jax.data.size_classes import largest
from hast_jax.data.split import Split
from hast_jax.data.vocabulary import marked
from hast_jax.models.ranker import Params, Ranker
from hast_jax.training import parallel

# What one device takes at a time. They bound memory for any pool and any `eval_batch_size`.
ANSWERS_PER_BLOCK = 4096
GENERATIVE_DIALOGS = 16


class Predictor:
    """Encodes each answer of the split once. Keep it to evaluate again without compiling."""

    def __init__(self, model: Ranker, split: Split, batch_size: int, withhold: str = "") -> None:
        devices, settings = parallel.device_count(), model.settings
        self._shape = -1, split.rounds, split.candidates
        self._blocks = []
        if settings.generative:
            batch_size = min(batch_size, devices * GENERATIVE_DIALOGS)
        else:
            answers = marked(split.answers) if settings.answer_markers else split.answers
            self._blocks = _plan_blocks(answers, devices)
        layout = model.layout(training=False, withhold=withhold)
        self._loader = Loader(split, batch_size, devices, layout)

        def encode_answers(params: Params, answers: Answers) -> Any:
            return model.apply({"params": params}, answers, method="encode_answers")

        @functools.cache
        def scorer(rerank: bool) -> Callable[..., Any]:
            def score(shared: tuple[Params, jax.Array | None], batch: Batch) -> Any:
                return model.apply({"params": shared[0]}, batch, shared[1], rerank)

            return parallel.map_batches(score)

        self._encode_answers, self._scorer = parallel.map_batches(encode_answers), scorer

    def scores(self, params: Params, rerank: bool = True) -> list[np.ndarray]:
        """Those after each stage, [dialogs, T, N]."""
        params, vectors = parallel.replicate(params), None
        if self._blocks:
            blocks = jax.device_get([self._encode_answers(params, block) for block in self._blocks])
            vectors = parallel.replicate(np.concatenate(blocks).reshape(-1, blocks[0].shape[-1]))
        batches = progress(self._loader.in_order(), "evaluating", self._loader.steps_per_epoch)
        parts = []
        for dialogs, batch in batches:
            stages = jax.device_get(self._scorer(rerank)((params, vectors), batch))
            parts.append([scores.reshape(self._shape)[:dialogs] for scores in stages])
            if np.isnan(stages).any():
                raise FloatingPointError("the model's scores are not finite")
        return [np.concatenate(stage) for stage in zip(*parts, strict=True)]


def _plan_blocks(answers: np.ndarray, devices: int) -> list[Answers]:
    """Equal blocks of answers, in their order, stacked a block to a device."""
    turns = -(-len(answers) // (devices * ANSWERS_PER_BLOCK))
    size = -(-len(answers) // (devices * turns))
    tokens = pad_rows(answers, turns * devices * size).reshape(-1, size, answers.shape[1])
    plans = [Answers.plan(block, chunk_width(size)) for block in tokens]
    sizes = largest([plan.sizes() for plan in plans])
    padded = [plan.padded(sizes) for plan in plans]
    return [stack(padded[start : start + devices]) for start in range(0, len(padded), devices)]
