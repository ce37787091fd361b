"""Compares `extract` with the publishers' PyTorch models, in values and in speed.

Each side has a process of its own, and they take turns. Run it on an idle machine.
"""

import argparse
import collections
import contextlib
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from benchmarks.worker import Worker
from hast_jax.core import runtime
from hast_jax.core.console import say
from hast_jax.core.files import local_path
from hast_jax.extraction.backbones import BACKBONES
from hast_jax.pretrained.chat_model import IMAGE_TOKENS

Rates = dict[str, dict[int, float]]


def agreement(ours: Path, theirs: Path) -> dict[str, Any]:
    """The peer's rows hold a region's features, and for a detector then its box and its class."""
    with h5py.File(ours) as file:
        features, rest = np.split(np.load(theirs), [file["features"].shape[-1]], axis=-1)
        pair = np.stack([file["features"][()], features]).astype(np.float64)
        real = pair.any(axis=(0, -1))  # Two regions of only zeros agree.
        cosines = pair[:, real].prod(0).sum(-1) / np.linalg.norm(pair[:, real], axis=-1).prod(0)
        figures: dict[str, Any] = {"lowest_cosine": float(cosines.min())}
        if rest.size:
            same = file["classes"][()][real] == rest[real, 4]
            figures["same_classes"] = f"{same.sum()} of {same.size}"
            figures["box_pixels_apart"] = float(np.abs(file["boxes"][()] - rest[..., :4]).max())
    return figures


def take_turns(commands: dict[str, list[object]], sizes: dict[str, list[int]], turns: int) -> Rates:
    """Median images a second by side and batch size, after one turn of warming up."""
    rates = collections.defaultdict(list)
    with contextlib.ExitStack() as stack:
        workers = {
            side: stack.enter_context(contextlib.closing(Worker([*command, *sizes[side]])))
            for side, command in commands.items()
        }
        for _ in range(1 + turns):
            for side, worker in workers.items():
                for size in sizes[side]:
                    reading = worker.measure()
                    rates[side, size].append(reading["dialogs"] / reading["seconds"])
    return {
        side: {size: statistics.median(rates[side, size][1:]) for size in sizes[side]}
        for side in sizes
    }


def compare(name: str, arguments: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    say(f"Measuring {name}")
    ours, theirs, job = scratch / "ours.h5", scratch / "theirs.npy", (name, arguments.images)
    sides = {
        "ours": [sys.executable, "-m", "benchmarks.extraction_ours", *job, ours],
        "theirs": [arguments.peer_python, "-m", "benchmarks.extraction_peer", *job, theirs],
    }
    sizes = {"ours": arguments.our_batches, "theirs": arguments.their_batches}
    rates = take_turns(sides, sizes, arguments.turns)
    return {
        **agreement(ours, theirs),
        "images_per_second_by_batch_size": rates,
        "ours / theirs": max(rates["ours"].values()) / max(rates["theirs"].values()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--images", required=True, type=local_path, help="a folder of COCO train2014 JPEGs")
    add("--peer_python", required=True, type=local_path, help="has transformers and timm")
    names = [name for name in BACKBONES if name != IMAGE_TOKENS]  # See `language.py` for that one.
    add("--backbones", nargs="+", choices=names, default=names)
    add("--our_batches", nargs="+", type=int, default=[1, 2])
    add("--their_batches", nargs="+", type=int, default=[2, 32])
    add("--turns", type=int, default=3)
    arguments = parser.parse_args()
    runtime.ask_for_huge_pages()  # for the peer's process too
    with tempfile.TemporaryDirectory() as scratch:
        results = {name: compare(name, arguments, Path(scratch)) for name in arguments.backbones}
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
