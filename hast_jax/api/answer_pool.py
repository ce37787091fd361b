"""The training answers that a ranking model answers from."""

import hashlib
import io
from typing import NamedTuple

import jax
import numpy as np

from hast_jax.core import parallel
from hast_jax.core.console import say
from hast_jax.core.files import write_bytes
from hast_jax.core.padding import PAD
from hast_jax.core.storage import cache_folder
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
        for leaf in jax.tree.leaves(
            [trained.params[part] for part in ("embeddings", trained.model.scorer.weights_name)]
        ):
            digest.update(np.ascontiguousarray(leaf).data)
        path = cache_folder() / "answer_vectors" / f"{digest.hexdigest()[:16]}.npy"
        if path.exists():
            try:
                with path.open("rb") as file:
                    return cls(texts, words, np.load(file))
            except (ValueError, EOFError) as error:
                raise UserError(f"{path} is damaged ({error}). Delete it.") from error
        say(f"Encoding {len(texts):,} training answers, once for this checkpoint.")
        vectors = AnswerEncoder(trained.model, words).vectors(parallel.replicate(trained.params))
        np.save(saved := io.BytesIO(), vectors)
        try:
            write_bytes(path, saved.getvalue())
        except (UserError, OSError) as error:
            say(f"They will be encoded again next time. {error}")
        return cls(texts, words, vectors)
