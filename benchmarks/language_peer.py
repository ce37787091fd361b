"""SmolVLM and SmolLM2 through `transformers`. It runs in the peer's own environment."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from benchmarks.worker import serve

_GROUP = 25  # Options of like length go together, which spares most of the padding.


class Peer:
    def __init__(self, folder: str) -> None:
        self.sees = transformers.AutoConfig.from_pretrained(folder).model_type == "idefics3"
        kind = "Idefics3ForConditionalGeneration" if self.sees else "LlamaForCausalLM"
        self.model = getattr(transformers, kind).from_pretrained(folder, dtype=torch.float32)
        self.tokenizer = self.reader = transformers.AutoTokenizer.from_pretrained(folder)
        if self.sees:
            # By default an installed torchvision would resize, to other pixels than Pillow's.
            self.reader = transformers.AutoProcessor.from_pretrained(folder)
            self.reader.image_processor = transformers.Idefics3ImageProcessorPil.from_pretrained(
                folder
            )

    def inputs(self, turns: list[str], photo: str = "", asking: bool = True) -> Any:
        messages = []
        for number, turn in enumerate(turns):
            parts = [{"type": "image"}] * (bool(photo) and not number)
            content = [*parts, {"type": "text", "text": turn}] if self.sees else turn
            messages.append({"role": ("user", "assistant")[number % 2], "content": content})
        text = self.reader.apply_chat_template(
            messages, add_generation_prompt=asking, tokenize=False
        )
        if not photo:
            return self.tokenizer(text, return_tensors="pt")
        images = [Image.open(photo).convert("RGB")]
        return self.reader(text=text, images=images, do_image_splitting=False, return_tensors="pt")

    def answer(self, question: str, photo: str, most: int) -> tuple[np.ndarray, str]:
        """Returns the first token's log-probabilities, and the greedy answer."""
        inputs = self.inputs([question], photo)
        made = self.model.generate(
            **inputs,
            max_new_tokens=most,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )
        ids = made.sequences[0, inputs.input_ids.shape[1] :]
        text = self.tokenizer.decode(ids, skip_special_tokens=True).strip()
        return made.logits[0][0].log_softmax(-1).numpy(), text

    def tokens(self, turns: list[str], options: list[str]) -> tuple[Any, list[Any]]:
        """Returns the prompt's ids, and those of each option with its end."""
        opening = self.inputs(["?"]).input_ids.shape[1]
        ids = [self.inputs(["?", own], asking=False).input_ids[0, opening:-1] for own in options]
        return self.inputs(turns).input_ids[0], ids

    def one_by_one(self, prompt: Any, options: list[Any]) -> list[float]:
        def score(option: Any) -> float:
            ids = torch.cat([prompt, option[:-1]])[None]
            logits = self.model(ids, logits_to_keep=len(option), use_cache=False).logits[0]
            return float(logits.log_softmax(-1).gather(1, option[:, None]).sum())

        return list(map(score, options))

    def cached(self, new: Any, options: list[Any], cache: Any) -> list[float]:
        """Adds `new` tokens to the dialog's cache, and runs the options in batches on it."""
        first = self.model(new[None], past_key_values=cache, logits_to_keep=1).logits[0, 0]
        scores = first.log_softmax(-1)[[int(own[0]) for own in options]]
        for group in torch.tensor(list(map(len, options))).argsort().split(_GROUP):
            ids = torch.nn.utils.rnn.pad_sequence([options[i] for i in group], True, -1)
            shared = transformers.DynamicCache(
                [
                    tuple(part.expand(len(group), -1, -1, -1) for part in (own.keys, own.values))
                    for own in cache.layers
                ]
            )
            logits = self.model(ids[:, :-1].clamp(min=0), past_key_values=shared).logits
            losses = torch.nn.functional.cross_entropy(
                logits.flatten(0, 1), ids[:, 1:].flatten(), ignore_index=-1, reduction="none"
            )
            scores[group] -= losses.view(len(group), -1).sum(1)
        return scores.tolist()


def main() -> None:
    torch.set_grad_enabled(False)
    task, folder, path = sys.argv[1:]
    peer, job, output = Peer(folder), json.loads(Path(path).read_text()), f"{path}.{task}.npz"
    if task == "answers":
        made = [peer.answer(*own) for own in job]
        np.savez(output, scores=[own for own, _ in made], texts=[own for _, own in made])
        return
    rounds = [peer.tokens(*own) for own in job["rounds"]]

    def work() -> float:
        if task == "cached":
            cache = transformers.DynamicCache()
            scores = [peer.cached(ids[cache.get_seq_length() :], own, cache) for ids, own in rounds]
        else:
            scores = [peer.one_by_one(ids, own[:: job["every"]]) for ids, own in rounds]
        np.savez(output, scores=scores)
        return sum(map(len, scores)) / sum(len(own) for _, own in rounds)

    serve(work)


if __name__ == "__main__":
    main()
