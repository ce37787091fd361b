"""Ranks the options of a whole split."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from hast_jax.console import progress
from hast_jax.data.batch import Answers, Batch
from hast_jax.data.loader import Loader, stack
from hast_jax.data.prefix_tree import chunk_width, pad_rows
from hast_jax.data.size_classes import largest
from hast_jax.data.split import Split
from hast_jax.evaluation.metrics import dialog_metrics, generated_label
from hast_jax.evaluation.ranking import all_ranks
from hast_jax.models.candidates import score_options
from hast_jax.models.ranker import Params, Ranker
from hast_jax.training import parallel

# Answers that one device encodes at a time. It bounds memory for pools of any size.
ANSWERS_PER_BLOCK = 4096


class Predictor:
    """Encodes each answer of the split once. Keep it to evaluate again without compiling."""

    def __init__(self, model: Ranker, split: Split, batch_size: int, withhold: str = "") -> None:
        devices = parallel.device_count()
        self._split = split
        self.dialogs = [split.dialog(index) for index in range(len(split))]
        self._loader = Loader(split, batch_size, devices, training=False, withhold=withhold)
        self._blocks = _plan_blocks(split.answers, devices)

        def encode_answers(params: Params, answers: Answers) -> Any:
            return model.apply({"params": params}, answers, method="encode_answers")

        def score(shared: tuple[Params, jax.Array], batch: Batch) -> tuple[jax.Array, jax.Array]:
            params, vectors = shared
            encodings: Any = model.apply({"params": params}, batch.dialogs, method="encode")
            scores = score_options(encodings, vectors, batch.options)
            return scores, all_ranks(scores)

        self._encode_answers = parallel.map_batches(encode_answers)
        self._score = parallel.map_batches(score)

    def predict(self, params: Params) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The scores and the ranks [T, N] of each dialog."""
        params = parallel.replicate(params)
        blocks = jax.device_get([self._encode_answers(params, block) for block in self._blocks])
        vectors = parallel.replicate(np.concatenate(blocks).reshape(-1, blocks[0].shape[-1]))
        batches = progress(self._loader.in_order(), "evaluating", self._loader.steps_per_epoch)
        shape = -1, self._split.rounds, self._split.candidates
        for dialogs, batch in batches:
            outputs = jax.device_get(self._score((params, vectors), batch))
            scores, ranks = (output.reshape(shape)[:dialogs] for output in outputs)
            if np.isnan(scores).any():
                raise FloatingPointError("the model's scores are not finite")
            yield from zip(scores, ranks, strict=True)

    def evaluate(self, params: Params) -> tuple[dict[str, Any], list[np.ndarray]]:
        """The metrics, and the ranks behind them."""
        ranks = [ranks for _, ranks in self.predict(params)]
        return dialog_metrics(self.dialogs, ranks) | generated_label(self._split.generated), ranks


def _plan_blocks(answers: np.ndarray, devices: int) -> list[Answers]:
    """Equal blocks of answers, in their order, stacked a block to a device."""
    turns = -(-len(answers) // (devices * ANSWERS_PER_BLOCK))
    size = -(-len(answers) // (devices * turns))
    tokens = pad_rows(answers, turns * devices * size).reshape(-1, size, answers.shape[1])
    plans = [Answers.plan(block, chunk_width(size)) for block in tokens]
    sizes = largest([plan.sizes() for plan in plans])
    padded = [plan.padded(sizes) for plan in plans]
    return [stack(padded[start : start + devices]) for start in range(0, len(padded), devices)]
