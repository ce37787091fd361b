"""The peer's side, run by its own Python: `-m benchmarks.starter TASK CHECKOUT BATCH DIALOGS`.

It builds the checkout's late-fusion ranker from the checkout's config, and times it on batches
that are already in memory, so the starter's own input pipeline costs it nothing.
"""

import importlib
import itertools
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from benchmarks.worker import serve


class _Vocabulary(list[None]):
    """The networks ask only for its length and this index."""

    PAD_INDEX = 0


def _build(checkout: Path, vocabulary_size: int) -> tuple[Any, dict[str, Any]]:
    sys.path.insert(0, str(checkout))
    config = yaml.safe_load((checkout / "configs" / "lf_disc_faster_rcnn_x101.yml").read_text())
    arguments = config["model"], _Vocabulary([None] * vocabulary_size)
    encoder = importlib.import_module("visdialch.encoders").Encoder(*arguments)
    decoder = importlib.import_module("visdialch.decoders").Decoder(*arguments)
    decoder.word_embed = encoder.word_embed
    return importlib.import_module("visdialch.model").EncoderDecoderModel(encoder, decoder), config


def main() -> None:
    task, checkout, batch_size, dialogs_path = sys.argv[1:]
    arrays = dict(np.load(dialogs_path))
    model, config = _build(Path(checkout), int(arrays.pop("vocabulary_size")))
    parts = [torch.from_numpy(array).split(int(batch_size)) for array in arrays.values()]
    batches = itertools.cycle(
        dict(zip(arrays, row, strict=True)) for row in zip(*parts, strict=True)
    )
    optimizer = torch.optim.Adamax(model.parameters(), lr=config["solver"]["initial_lr"])
    model.train(task == "train")

    def step() -> int:
        batch = next(batches)
        with torch.set_grad_enabled(model.training):
            scores = model(batch)
        if model.training:
            optimizer.zero_grad()
            targets = batch["ans_ind"].flatten()
            torch.nn.functional.cross_entropy(scores.flatten(0, 1), targets).backward()
            optimizer.step()
        return len(scores)

    serve(step)


if __name__ == "__main__":
    main()
