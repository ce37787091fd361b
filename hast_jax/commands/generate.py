"""`generate`: answer every question of a split by beam search, given the true history."""

import argparse
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from hast_jax.api.request import Request
from hast_jax.core import parallel
from hast_jax.core.console import progress
from hast_jax.core.keys import assemble
from hast_jax.core.tallies import generated_label
from hast_jax.data.batch import Batch
from hast_jax.data.loader import Loader
from hast_jax.data.split import Split
from hast_jax.errors import UserError
from hast_jax.models.network import Params
from hast_jax.runs.trained_run import TrainedRun

# Beams on one device at a time; each has logits over the whole vocabulary for every round.
BEAMS_PER_DEVICE = 128
ANSWERS_FILE = "answers.json"


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    if len(arguments.workdir) > 1:
        raise UserError("generate takes one --workdir.")
    if arguments.beam_width > BEAMS_PER_DEVICE:
        raise UserError(f"--beam_width must be at most {BEAMS_PER_DEVICE}.")
    request = assemble(Request, arguments)
    output, trained = request.named_output([ANSWERS_FILE]), request.load(arguments.workdir[0])
    if trained.model.frozen:
        raise UserError(f"{trained.path} is a vlm run, which has no beam search. Use `chat`.")
    if not trained.model.scorer.generative:
        raise UserError(
            f"{trained.path} only ranks given candidates. Train with model.decoder=generative, "
            "as the config synergistic_generative does."
        )
    split = trained.split(arguments.split, request.data).subset(slice(arguments.limit))
    output = output or request.default_output(trained, split, [ANSWERS_FILE])
    if not output:
        raise UserError(
            f"{trained.path} is read-only. Name a folder for the answers with --output."
        )
    beams = dict(_search(trained, split, arguments))
    records = [
        record
        for index in sorted(beams)
        for record in _records(trained, split, index, *beams[index])
    ]
    output.write({ANSWERS_FILE: records}, indent={ANSWERS_FILE: 1})
    summary = {
        "answers": str(output.path / ANSWERS_FILE),
        "dialogs": len(split),
        "rounds": len(records),
    }
    return summary | generated_label(split.generated) | request.labels | trained.choice.labels


def _search(
    trained: TrainedRun, split: Split, arguments: argparse.Namespace
) -> Iterator[tuple[int, tuple[np.ndarray, ...]]]:
    """Yields each dialog's index, its words [T, W, L], their log-probabilities and final scores."""
    model, width, devices = trained.model, arguments.beam_width, parallel.device_count()
    options = width, trained.record.settings.data.answer_length, trained.reranks

    @parallel.map_batches
    def search(params: Params, batch: Batch) -> Any:
        return model.apply({"params": params}, batch.dialogs, *options, method="generate")

    layout = model.dialogs_layout(withhold=arguments.withhold)
    loader = Loader(split, devices * (BEAMS_PER_DEVICE // width), devices, layout)
    params = parallel.replicate(trained.params)
    for dialogs, batch in progress(loader.in_order(), "generating", loader.steps_per_epoch):
        parts = jax.device_get(jax.tree.leaves(search(params, batch)))
        by_dialog = (
            part.reshape(devices * loader.share_of(dialogs), -1, *part.shape[3:]) for part in parts
        )
        yield from zip(dialogs, zip(*by_dialog, strict=True), strict=False)


def _records(
    trained: TrainedRun, split: Split, index: int, *beams: np.ndarray
) -> Iterator[dict[str, Any]]:
    dialog = split.dialog(index)
    for t, (question, words, log_probabilities, scores) in enumerate(
        zip(dialog.questions, *beams, strict=False)
    ):
        answers = [
            {
                "text": trained.record.tokenizer.text(words[beam]),
                "log_probability": float(log_probabilities[beam]),
                "score": float(scores[beam]),
            }
            for beam in np.argsort(-scores, kind="stable")
            if words[beam].any()
        ]
        place = split.key(index).fields | {"round_id": t + 1}
        yield {**place, "question": split.question_texts[question], "answers": answers}
