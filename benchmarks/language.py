"""Compares chat and ranking with `transformers` in PyTorch, in values and in speed.

Each side renders and tokenises the texts for itself. Run it on an idle machine.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import hast_jax
from benchmarks.speed import take_turns
from benchmarks.worker import serve
from hast_jax.api.pretrained_evaluation import PretrainedOnSplit
from hast_jax.api.request import Request
from hast_jax.core import runtime
from hast_jax.core.files import local_path, write_json
from hast_jax.data.split import Split
from hast_jax.extraction.photos import users_photo
from hast_jax.models.language.cached_text import CachedText
from hast_jax.models.language.prompts import ANSWER_TOKENS, turns_of
from hast_jax.pretrained.chat_format import as_sentence
from hast_jax.pretrained.chat_model import DEFAULT_MODEL
from hast_jax.pretrained.hub import ModelSource
from hast_jax.tasks.visdial.chats import questions_of

TEXT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = "What is in this photo?", "Is it outdoors?", "How many people are there?"
ONE_OPTION_IN = 50  # The peer takes minutes for a dialog if each option has its own sequence.


def peer_command(python: Path, task: str, name: str, job: Path) -> list[Any]:
    folder = ModelSource(name, (), "--model").folder
    return [python, "-m", "benchmarks.language_peer", task, folder, job]


def agreement(name: str, photos: list[str], python: Path, scratch: Path) -> dict[str, Any]:
    """Compares the first token's log-probabilities, and each whole greedy answer."""
    model, scores, texts = hast_jax.load_pretrained(name), [], []
    job = [(*own, ANSWER_TOKENS) for own in zip(itertools.cycle(QUESTIONS), photos)]
    for question, photo, most in job:
        inner, image = model.language_model, model.look_at(users_photo(photo)) if photo else None
        prompt = inner.format.prompt([question], 0 if image is None else len(image))
        text, ids = CachedText(inner, image), []
        scores.append(text.next_scores(prompt))
        for token, _ in itertools.islice(text.greedy(prompt), most):
            ids.append(token)
            if token in inner.format.special:
                break
        texts.append(inner.format.text(ids).strip())
    write_json(path := scratch / "answers", job)
    subprocess.run(peer_command(python, "answers", name, path), check=True)
    theirs = np.load(f"{path}.answers.npz")
    return {
        "largest_difference": float(np.abs(theirs["scores"] - scores).max()),
        "same_answers": f"{np.sum(theirs['texts'] == texts)} of {len(texts)}",
    }


def chat_times(photo: str) -> dict[str, Any]:
    """Times the command until each answer starts. Its questions come as soon as it takes them."""
    command = [sys.executable, "-m", "hast_jax.main", "chat", "--image", photo]
    start, waits, peak = time.perf_counter(), [], 0
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as chat:
        assert chat.stdin and chat.stdout
        for question in QUESTIONS:
            os.write(chat.stdin.fileno(), f"{question}\n".encode())
            chat.stdout.readline()
            chat.stdout.read(len("  a"))
            waits.append(round(time.perf_counter() - start, 2))
            # The history, which ends in this round, shows that the answer is whole.
            os.write(chat.stdin.fileno(), b"/history\n")
            while not chat.stdout.readline().startswith(f"{len(waits)}: ".encode()):
                pass
            start, peak = time.perf_counter(), _peak_bytes(chat.pid)
    return {"seconds_to_each_answer": waits, "peak_gb": round(peak / 1e9, 2)}


def _peak_bytes(process: int) -> int:
    status = Path(f"/proc/{process}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def usual_dialog(source_dir: Path) -> tuple[PretrainedOnSplit, Split]:
    """Returns the model, and the one of val's first dialogs whose options have median length."""
    model = PretrainedOnSplit(DEFAULT_MODEL, Request(source_dir=str(source_dir)), {})
    split = model.split
    lengths = np.array(list(map(len, split.answer_texts)))
    totals = [lengths[split.dialog(index).options].sum() for index in range(min(len(split), 99))]
    return model, split.subset(np.argsort(totals)[len(totals) // 2, None])


def ranking(source_dir: Path, python: Path, scratch: Path, turns: int) -> dict[str, Any]:
    _, split = usual_dialog(source_dir)
    rounds = [
        (turns_of(question), [as_sentence(split.answer_texts[own]) for own in options])
        for question, options in zip(questions_of(split, 0), split.dialog(0).options, strict=True)
    ]
    write_json(path := scratch / "dialog", {"rounds": rounds, "every": ONE_OPTION_IN})
    sides = {own: peer_command(python, own, DEFAULT_MODEL, path) for own in ("cached", "alone")}
    ours = [
        sys.executable,
        "-m",
        "benchmarks.language",
        "--source_dir",
        source_dir,
        "--serve",
        path,
    ]
    results = take_turns({"ours": ours, **sides}, turns)
    scores, rates = np.load(f"{path}.npy"), {k: v["dialogs_per_second"] for k, v in results.items()}
    for name, every in (("cached", 1), ("alone", ONE_OPTION_IN)):
        errors = np.abs(np.load(f"{path}.{name}.npz")["scores"] - scores[:, ::every])
        results[name] |= {"ratio": rates["ours"] / rates[name], "difference": float(errors.max())}
    return results


def serve_ours(source_dir: Path, output: str) -> None:
    model, split = usual_dialog(source_dir)

    def work() -> float:
        np.save(output, model.scores(split)[0][0])
        return 1

    serve(work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--peer_python", type=local_path, help="has torch, transformers and pillow")
    add("--images", type=local_path, help="a folder of JPEGs, for the agreement and the chat")
    add("--source_dir", type=local_path, help="VisDial val dialogs, for the ranking")
    add("--turns", type=int, default=3)
    add("--serve", help=argparse.SUPPRESS)
    arguments, results = parser.parse_args(), {}
    runtime.ask_for_huge_pages()  # for the peer's processes too
    runtime.configure()
    if arguments.serve:
        serve_ours(arguments.source_dir, arguments.serve)
        return
    with tempfile.TemporaryDirectory() as folder:
        peer = arguments.peer_python, Path(folder)
        if arguments.images:
            photos = sorted(map(str, arguments.images.glob("*.jpg")))
            results[DEFAULT_MODEL] = agreement(DEFAULT_MODEL, photos, *peer)
            results[TEXT_MODEL] = agreement(TEXT_MODEL, [""] * len(QUESTIONS), *peer)
            results["chat"] = chat_times(photos[0])
        if arguments.source_dir:
            results["ranking"] = ranking(arguments.source_dir, *peer, arguments.turns)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
