"""Our side: `python -m benchmarks.transformer_ours MEASURE CONFIG [OVERRIDE ...]`.

Every measure takes the same val dialogs as the peer. Stage one's scores are all 0, so that stage
two gets each round's first options, which have the average length.
"""

import dataclasses
import itertools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import hast_jax
from benchmarks.worker import for_a_second, serve
from hast_jax.core import parallel, runtime
from hast_jax.core.padding import PAD
from hast_jax.data.loader import Loader
from hast_jax.data.split import Split
from hast_jax.data.trunk_lengths import padded_lengths
from hast_jax.evaluation.predictor import AnswerEncoder
from hast_jax.models.layers.arithmetic import Arithmetic
from hast_jax.models.text.sentence_vectors import SentenceVectors
from hast_jax.models.transformer.bert import Bert, Tokens, load_bert
from hast_jax.models.transformer.layers import Sight
from hast_jax.pretrained.pieces import PieceTokenizer
from hast_jax.pretrained.published import Published
from hast_jax.training.steps import StepInputs, fresh_state, make_train_step

TEXTS = (
    "A man in a red shirt is throwing a frisbee to 2 dogs.",
    "is it sunny? i can't tell, it's a close-up",
    "\N{CJK UNIFIED IDEOGRAPH-72D7} and a caf\N{LATIN SMALL LETTER E WITH ACUTE}. " * 40,
)
_PHASES = {"all options": "joint", "evaluate": "joint"}


def hidden_states(published: Published) -> np.ndarray:
    tokenizer, bert = PieceTokenizer.of(published), Bert.of(published, Arithmetic())
    read, weights, states = jax.jit(bert.apply), {"params": load_bert(published)}, []
    for text in TEXTS:
        ids = tokenizer.add_start_end(tokenizer.encode([text]).tokens[None])
        states.append(read(weights, Tokens(ids, np.arange(ids.size)[None], 0 * ids), Sight())[0][0])
    return np.concatenate(states)


def _experiment(measure: str, config: str, overrides: list[str]) -> tuple[Any, Split]:
    """Also returns one batch of val dialogs from the middle of the range of lengths."""
    phase, top = _PHASES.get(measure, measure), 100 if measure == "all options" else 10
    changes = "model.reranker=True", f"model.rerank_top={top}", "joint.epochs=1", "hast.epochs=1"
    flags = [*overrides, *(f"--config.{own}" for own in (*changes, "hast.losses=hast"))]
    experiment = hast_jax.Experiment(config, phase, flags)
    val, text = experiment.val, experiment.model.text
    lengths = padded_lengths(val, text.trunk, "")  # type: ignore[attr-defined]
    middle = np.flatnonzero(lengths == np.sort(lengths)[len(val) // 2])
    return experiment, val.subset(middle[: experiment.settings.batch_size])


def write_peer_dialogs(config: str, overrides: list[str], path: Path) -> Path:
    """Writes our tokens of each round's history and options, and returns the model's folder."""
    experiment, split = _experiment("evaluate", config, overrides)
    tokenizer, dialogs = experiment.tokenizer, []

    def published(ids: Any) -> list[int]:
        return [int(own) - 1 for own in ids if own != PAD]

    for index in range(len(split)):
        dialog, rounds = split.dialog(index), []
        caption = split.captions(np.array([index]))[0]  # type: ignore[attr-defined]
        said = published([tokenizer.start, tokenizer.end, *caption, tokenizer.end])
        for question, answer, options in zip(
            dialog.questions, dialog.answers, dialog.options, strict=True
        ):
            said = said + published(split.questions[question])
            rounds.append([said, list(map(published, split.answer_words(options)))])
            said = said + published(split.answer_words(answer))
        dialogs.append(rounds)
    path.write_text(json.dumps(dialogs))
    return tokenizer.published.folder


def _evaluation(experiment: Any, split: Split, params: Any) -> Callable[[], int]:
    """Each call also embeds and encodes its share of val's answers, from scratch."""
    model, params = experiment.model, parallel.replicate(params)
    vectors = parallel.replicate(AnswerEncoder(model, split.answers).vectors(params))
    loader = Loader(split, len(split), 1, model.layout(training=False))
    share = split.answers[:: len(experiment.val) // len(split)]
    answers = AnswerEncoder(model, share)
    score = parallel.map_batches(lambda own, batch: model.apply({"params": own[0]}, batch, own[1]))

    def evaluate() -> int:
        SentenceVectors(experiment.tokenizer)(share)
        answers.vectors(params)
        jax.block_until_ready(score((params, vectors), loader.batch(range(len(split)))))
        return len(split)

    return evaluate


def _training(experiment: Any, split: Split, params: Any) -> Callable[[], int]:
    model, phase = experiment.model, dataclasses.replace(experiment.phase, split=split)
    train_step = make_train_step(model, phase.objective, phase.optimizer)
    state = parallel.replicate(fresh_state(params, phase.optimizer))
    batches, steps = phase.batches(experiment.settings, model), itertools.count()

    def step() -> int:
        nonlocal state
        # Stage two skips a round without its true option, so the first counts as true. A rate of
        # 0 costs the same as any other, and keeps the scores at 0.
        batch = next(batches)[1]
        batch = batch._replace(targets=np.minimum(batch.targets, 0))
        state, means = train_step(state, StepInputs.of(0, next(steps), 0), batch)
        jax.block_until_ready(means)
        return len(split)

    return step


def main() -> None:
    measure, config, *overrides = sys.argv[1:]
    runtime.configure()
    experiment, split = _experiment(measure, config, overrides)
    params = experiment.initial_params()
    params["encoder"]["output"]["kernel"][:] = 0
    params["encoder"]["shortcuts"]["gate"]["bias"][:] = -1
    work = (_evaluation if measure in _PHASES else _training)(experiment, split, params)
    serve(work if jax.default_backend() == "cpu" else for_a_second(work, lambda: None))


if __name__ == "__main__":
    main()
