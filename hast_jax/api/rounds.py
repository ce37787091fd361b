"""One round of one dialog at a time, in shapes that do not change from turn to turn."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from hast_jax.core.padding import distinct_sentences, pad_rows
from hast_jax.data.batch import Dialogs, Regions, padded_to, sizes_of
from hast_jax.data.batching import pack_answers
from hast_jax.data.size_classes import SizeClasses
from hast_jax.models.encoders.base import Encoding
from hast_jax.runs.trained_run import TrainedRun
from hast_jax.tasks.visdial.batching import pack_replies, visdial_dialogs

ROUNDS_AT_FIRST = 32  # A longer conversation doubles this, and compiles again.
ANSWERS_AT_ONCE = 128
REMEMBERED_TEXTS = 2**16
TOKENS_AT_FIRST = 256  # A transformer's trunk grows by this many, and then compiles again.


class Round(NamedTuple):
    encoding: Encoding  # [1, 1, ...]
    alone: Dialogs | None  # its question, if there is a re-ranker to read it


class RoundRunner:
    def __init__(self, trained: TrainedRun) -> None:
        self._model, self._reranks = trained.model, trained.reranks
        self._params = jax.device_put(trained.params)
        layout, packer = trained.model.layout(training=False), trained.model.text.for_one_dialog()
        trunk = layout.trunk and layout.trunk._replace(step=TOKENS_AT_FIRST)
        self.layout = dataclasses.replace(layout, packer=packer, trunk=trunk)
        self._classes: dict[Any, SizeClasses[list[Any]]] = {}
        self._vectors: dict[bytes, np.ndarray] = {}
        self._compiled = functools.cache(self._compile)

    def encode(
        self,
        regions: Regions | None,
        caption: np.ndarray,
        questions: np.ndarray,
        answers: np.ndarray,
    ) -> Round:
        """Encodes the last of the rounds `questions` [T, L], after `answers` [T - 1, L]."""
        rounds = max(ROUNDS_AT_FIRST, 1 << (len(questions) - 1).bit_length())
        words = caption[None], pad_rows(questions, rounds)[None], pad_rows(answers, rounds)[None]
        alone: Dialogs | None
        if self.layout.trunk:  # Branches find the question in the encoding.
            dialogs = alone = visdial_dialogs(regions, *words, self.layout)
        else:
            dialogs = self._packed(_text_only, *words)._replace(regions=regions)
            last = words[0], questions[None, -1:], words[2][:, :1]
            alone = self._packed(_text_only, *last) if self._reranks else None
        return Round(self._run(_encode_round, dialogs, np.int32(len(questions) - 1)), alone)

    def first_scores(self, round_: Round, answers: np.ndarray) -> np.ndarray:
        """Returns stage one's scores of `answers` [N, L]. Equal answers get equal scores."""
        distinct, place = distinct_sentences(answers)
        if not self._model.scorer.generative:
            return self.vector_scores(round_, self._answer_vectors(distinct))[place]
        replies = (self._packed(pack_replies, block[None, None]) for block in _blocks(distinct))
        scores = [self._run("reply_scores", round_.encoding, own)[0, 0] for own in replies]
        return np.concatenate(scores)[place]

    def _answer_vectors(self, answers: np.ndarray) -> np.ndarray:
        """An answer's vector does not depend on the dialog, so it is kept for later turns."""
        if len(self._vectors) > REMEMBERED_TEXTS:
            self._vectors = {}
        known, keys = self._vectors, [words.tobytes() for words in answers]
        for block in _blocks(answers[[key not in known for key in keys]]):
            vectors = np.asarray(self._run("encode_answers", self._packed(pack_answers, block)))
            # The result has spare rows, and a view of one row would keep them all in memory.
            for words, vector in zip(block, vectors, strict=False):
                known[words.tobytes()] = vector.copy()
        return np.array([known[key] for key in keys])

    def vector_scores(self, round_: Round, vectors: np.ndarray) -> np.ndarray:
        return vectors @ (
            np.asarray(round_.encoding.context)[0, 0] / self._model.scorer.temperature
        )

    def final_scores(self, round_: Round, answers: np.ndarray, first: np.ndarray) -> np.ndarray:
        if not self._reranks:
            return first
        words, scores = _in_blocks(answers)[None, None], _in_blocks(first, -np.inf)[None, None]
        merged = self._run("reranked", round_.alone, round_.encoding, words, scores)
        return np.asarray(merged)[0, 0, : len(answers)]

    def search(self, round_: Round, width: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the answers [found, steps] of a beam search, and their final scores."""
        options = width, steps, self._reranks
        beams, scores = jax.device_get(
            self._compiled("search", *options)(self._params, round_.alone, round_.encoding)
        )
        found = beams.words[0, 0].any(axis=-1)
        return beams.words[0, 0, found], scores[0, 0, found]

    def _packed(self, pack: Callable[..., Any], *words: np.ndarray) -> Any:
        """Packs with room for sentences that are as long as allowed and share no word."""
        if self.layout.trunk:  # That packer keeps the padding of what it is given.
            return pack(*words, self.layout)
        key = pack, *(part.shape for part in words)
        if key not in self._classes:
            starts = np.cumsum([0, *(part.size for part in words)]) + 10
            worst = (
                np.arange(start, start + part.size, dtype=np.int32).reshape(part.shape)
                for start, part in zip(starts, words, strict=False)
            )
            self._classes[key] = SizeClasses([sizes_of(pack(*worst, self.layout))])
        packed, classes = pack(*words, self.layout), self._classes[key]
        return padded_to(packed, classes.sizes(classes.number([sizes_of(packed)])))

    def _run(self, method: Any, *arguments: Any) -> Any:
        return self._compiled(method)(self._params, *arguments)

    def _compile(self, method: Any, *options: Any) -> Callable[..., Any]:
        def apply(params: Any, *arguments: Any) -> Any:
            return self._model.apply({"params": params}, *arguments, *options, method=method)

        return jax.jit(apply)


_text_only = functools.partial(visdial_dialogs, None)


def _in_blocks(rows: np.ndarray, fill: Any = 0) -> np.ndarray:
    return pad_rows(rows, len(rows) + -len(rows) % ANSWERS_AT_ONCE, fill)


def _blocks(answers: np.ndarray) -> np.ndarray:
    return _in_blocks(answers).reshape(-1, ANSWERS_AT_ONCE, answers.shape[1])


def _encode_round(model: Any, dialogs: Dialogs, index: jax.Array) -> Encoding:
    encoding = model.encode(dialogs)
    whole = {name: getattr(encoding, name) for name in ("regions", "region_mask", "past")}
    by_round = encoding._replace(**dict.fromkeys(whole))
    return jax.tree.map(lambda part: part[:, index, None], by_round)._replace(**whole)
