"""The peer's side, run by its own Python: `-m benchmarks.transformer_peer TASK MODEL FILE ...`.

As in visdial-bert, each option is a sequence of its own, with 36 regions and the round's history.
Sequences of like length go together and are trimmed, so that almost nothing is padding.
"""

import json
import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from benchmarks.worker import serve

REGIONS, WIDTH = 36, 2048
TRAINED_OPTIONS = 10


def write_states(model: Any, folder: str, output: str, *texts: str) -> None:
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=f"{folder}/tokenizer.json")
    ids = (torch.tensor([tokenizer(f" {text.strip()}")["input_ids"]]) for text in texts)
    with torch.no_grad():
        np.save(output, torch.cat([model(own).last_hidden_state[0] for own in ids]).numpy())


def make_work(model: Any, training: bool, path: str) -> Callable[[], float]:
    """On a CPU, a call takes a random share of the sequences that adds up to one dialog."""
    dialogs, on_gpu = json.loads(Path(path).read_text()), torch.cuda.is_available()
    device, share, at_once = ("cuda", 1, 500) if on_gpu else ("cpu", len(dialogs), 20)
    every = [
        history + option
        for rounds in dialogs
        for history, options in rounds
        for option in options[: TRAINED_OPTIONS if training else None]
    ]
    random.Random(0).shuffle(every)
    taken = sorted(every, key=len)[share // 2 :: share]
    batches = [
        pad_sequence([torch.tensor(own) for own in taken[at : at + at_once]], True, -1).to(device)
        for at in range(0, len(taken), at_once)
    ]
    project = torch.nn.Linear(WIDTH, model.config.hidden_size)
    score = torch.nn.Linear(model.config.hidden_size, 1)
    whole = torch.nn.ModuleList([model, project, score]).to(device).eval()
    optimizer = torch.optim.AdamW(whole.parameters(), 0, fused=True)
    features = torch.rand(REGIONS, WIDTH, device=device)

    def scores(ids: torch.Tensor) -> torch.Tensor:
        regions = project(features).float().expand(len(ids), -1, -1)
        vectors = torch.cat([regions, model.get_input_embeddings()(ids.clamp(0))], dim=1)
        mask = torch.nn.functional.pad(ids >= 0, (REGIONS, 0), value=True)
        return score(model(inputs_embeds=vectors, attention_mask=mask)[0][:, REGIONS])

    def work() -> float:
        for ids in batches:
            with torch.set_grad_enabled(training), torch.autocast(device, torch.bfloat16, on_gpu):
                own = scores(ids)
            if training:
                own.float().logsumexp(0).backward()
        if training:
            optimizer.step()
            optimizer.zero_grad()
        if on_gpu:
            torch.cuda.synchronize()
        return len(dialogs) * len(taken) / len(every)

    return work


def main() -> None:
    task, folder, *arguments = sys.argv[1:]
    transformers.logging.set_verbosity_error()
    model = transformers.AutoModel.from_pretrained(folder, add_pooling_layer=False)
    if task == "states":
        write_states(model, folder, *arguments)
    else:
        serve(make_work(model, task == "train", *arguments))


if __name__ == "__main__":
    main()
