"""Compares the transformer recipe with `transformers` in PyTorch, in values and in speed.

Each measure has a process of its own, and they take turns. Run it on an idle machine.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.commands import data_flags
from benchmarks.inputs import write_random_features
from benchmarks.speed import Command, Results, take_turns
from benchmarks.transformer_ours import TEXTS, hidden_states, write_peer_dialogs
from hast_jax.core import runtime
from hast_jax.core.files import local_path
from hast_jax.pretrained.published import Published

MODELS = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
)
RATIOS = (
    ("all options", "peer evaluate"),
    ("evaluate", "peer evaluate"),
    ("joint", "peer train"),
    ("supervised", "hast"),
)


def largest_difference(name: str, peer: list[str], scratch: Path) -> float:
    """Each side tokenises the texts for itself, so other tokens would show too."""
    published, output = Published.find(name), scratch / "states.npy"
    subprocess.run([*peer, "states", published.folder, output, *TEXTS], check=True)
    return float(np.abs(hidden_states(published) - np.load(output)).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--source_dir", required=True, type=local_path, help="VisDial train and val dialogs")
    add("--peer_python", required=True, type=local_path, help="has torch and transformers")
    add("--scratch", required=True, type=local_path, help="takes 300 kB for each dialog")
    add("--config", default="transformer:small")
    add("--models", nargs="*", default=MODELS, help="whose hidden states are compared")
    add("--turns", type=int, default=3)
    arguments = parser.parse_args()
    scratch, peer = arguments.scratch, [arguments.peer_python, "-m", "benchmarks.transformer_peer"]

    runtime.ask_for_huge_pages()  # for the peer's processes too
    runtime.configure()
    with tempfile.TemporaryDirectory() as folder:
        errors = {name: largest_difference(name, peer, Path(folder)) for name in arguments.models}
    write_random_features(arguments.source_dir, scratch / "features")
    source = {"source_dir": arguments.source_dir, "features": scratch / "features"}
    job = [arguments.config, *data_flags(**source, data_dir=scratch)]
    model = write_peer_dialogs(job[0], job[1:], scratch / "dialogs.json")

    results: Results = {}
    for task, ours in (
        ("evaluate", ("all options", "evaluate")),
        ("train", ("supervised", "joint", "hast")),
    ):
        sides: dict[str, Command] = {
            own: [sys.executable, "-m", "benchmarks.transformer_ours", own, *job] for own in ours
        }
        sides[f"peer {task}"] = [*peer, task, model, scratch / "dialogs.json"]
        results |= take_turns(sides, arguments.turns)
    rates = {name: own["dialogs_per_second"] for name, own in results.items()}
    ratios = {f"{one} / {other}": rates[one] / rates[other] for one, other in RATIOS}
    print(json.dumps({"differences": errors, "measures": results, "ratios": ratios}, indent=2))


if __name__ == "__main__":
    main()
