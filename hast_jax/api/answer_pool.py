"""The training answers that a ranking model answers from."""

import hashlib
from typing import NamedTuple

import jax
import numpy as np

from hast_jax.core import parallel
from hast_jax.core.console import say
from hast_jax.core.padding import PAD
from hast_jax.core.storage import cached_array
from hast_jax.errors import UserError
from hast_jax.evaluation.predictor import AnswerEncoder
from hast_jax.runs.run_folder import RunFolder
from hast_jax.runs.trained_run import TrainedRun


class AnswerPool(NamedTuple):
    texts: list[str]
    words: np.ndarray  # [answers, L]
    vectors: np.ndarray  # [answers, D]

    @classmethod
    def of(cls, trained: TrainedRun) -> AnswerPool:
        """Encodes them once, into a file of the cache that is named by the weights."""
        if not (answers := RunFolder(trained.path).answers()):
            raise UserError(f"{trained.path} has lost its training_answers.json.")
        length, texts = trained.record.settings.data.answer_length, [text for text, _ in answers]
        words = np.array([ids + [PAD] * (length - len(ids)) for _, ids in answers], np.int32)
        digest = hashlib.sha256(words.data)
        digest.update(repr((trained.record.settings.model, jax.default_backend())).encode())
        model, params = trained.model, trained.params
        for leaf in jax.tree.leaves(
            [params[own.weights_name] for own in (model.text, model.scorer)]
        ):
            digest.update(np.ascontiguousarray(leaf).data)

        def encode() -> np.ndarray:
            say(f"Encoding {len(texts):,} training answers, once for this checkpoint.")
            return AnswerEncoder(model, words).vectors(parallel.replicate(params))

        return cls(texts, words, cached_array("answer_vectors", digest.hexdigest()[:16], encode))
