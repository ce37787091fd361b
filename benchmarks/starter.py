"""The peer's side, run by its own Python: `-m benchmarks.starter FORM TASK CHECKOUT BATCH DIALOGS`.

It builds the checkout's late-fusion ranker from the checkout's config, and times it on batches
that are already in memory, so the starter's own input pipeline costs it nothing. FORM is
`starter`, `tuned`, or `generative` for the starter with its generative decoder.
"""

import importlib
import itertools
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from benchmarks.tuned_lstm import DistinctLstm
from benchmarks.worker import for_a_second, serve


class _Vocabulary(list[None]):
    """The networks ask only for its length and this index."""

    PAD_INDEX = 0


def _build(checkout: Path, decoder_name: str, vocabulary_size: int) -> tuple[Any, dict[str, Any]]:
    sys.path.insert(0, str(checkout))
    config_file = checkout / "configs" / f"lf_{decoder_name}_faster_rcnn_x101.yml"
    config = yaml.safe_load(config_file.read_text())
    arguments = config["model"], _Vocabulary([None] * vocabulary_size)
    encoder = importlib.import_module("visdialch.encoders").Encoder(*arguments)
    decoder = importlib.import_module("visdialch.decoders").Decoder(*arguments)
    decoder.word_embed = encoder.word_embed
    return importlib.import_module("visdialch.model").EncoderDecoderModel(encoder, decoder), config


def _tune(model: Any, batch: dict[str, torch.Tensor]) -> None:
    encoder, decoder, embed = model.eval().encoder, model.decoder, model.encoder.word_embed
    with torch.no_grad():
        before = model(batch)
        encoder.ques_rnn = DistinctLstm(encoder.ques_rnn.rnn_model, embed, bucket=4)
        encoder.hist_rnn = DistinctLstm(encoder.hist_rnn.rnn_model, embed, bucket=32)
        decoder.option_rnn = DistinctLstm(decoder.option_rnn.rnn_model, embed, bucket=1)
        encoder.word_embed = decoder.word_embed = torch.nn.Identity()
        torch.testing.assert_close(model(batch), before, atol=1e-4, rtol=1e-4)


def main() -> None:
    form, task, checkout, batch_size, dialogs_path = sys.argv[1:]
    on_gpu = torch.cuda.is_available()
    device, tuned_for_gpu = "cuda" if on_gpu else "cpu", on_gpu and form == "tuned"
    arrays = dict(np.load(dialogs_path))
    decoder, labels, ignored = (
        ("gen", "ans_out", 0) if form == "generative" else ("disc", "ans_ind", -1)
    )
    if not on_gpu:  # The generative decoder moves a mask to a GPU, whether or not there is one.
        torch.Tensor.cuda = lambda tensor: tensor
    model, config = _build(Path(checkout), decoder, int(arrays.pop("vocabulary_size")))
    if form == "tuned":
        _tune(model, {key: torch.from_numpy(array[:2]) for key, array in arrays.items()})
    model.to(device).train(task == "train")
    parts = [torch.from_numpy(array).to(device).split(int(batch_size)) for array in arrays.values()]
    batches = itertools.cycle(
        dict(zip(arrays, row, strict=True)) for row in zip(*parts, strict=True)
    )
    optimizer = torch.optim.Adamax(model.parameters(), lr=config["solver"]["initial_lr"])

    def step() -> int:
        batch = next(batches)
        with torch.set_grad_enabled(model.training), torch.autocast(device, enabled=tuned_for_gpu):
            scores = model(batch)
        if model.training:
            optimizer.zero_grad()
            logits, targets = scores.flatten(0, -2).float(), batch[labels].flatten()
            torch.nn.functional.cross_entropy(logits, targets, ignore_index=ignored).backward()
            optimizer.step()
        return len(batch["ques"])

    serve(for_a_second(step, torch.cuda.synchronize) if on_gpu else step)


if __name__ == "__main__":
    main()
