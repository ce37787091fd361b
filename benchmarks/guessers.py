"""Times every guesser at the paper's size through `train` and `evaluate`, on random games."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.commands import data_flags, logged_rates, timed
from benchmarks.full_size_files import write_guesswhat
from benchmarks.inputs import REGIONS, WIDTH
from hast_jax.data.synthetic.random_dialogs import write_features

GAMES = {"train": 320, "valid": 32, "test": 2000}
HRED, LSTM = ["guesswhat_hred_hast"], ["guesswhat_hred_hast", "--config.model.encoder=lstm"]
# The config and overrides, and an image's features.
GUESSERS = {
    "hacan": (["guesswhat_hacan_hast"], None),
    "hacan, 36 x 2048": (["guesswhat_hacan_hast"], (REGIONS, WIDTH)),
    "hred": (HRED, None),
    "hred + vgg": (HRED, (1, 4096)),
    "lstm": (LSTM, None),
    "lstm + vgg": (LSTM, (1, 4096)),
}


def measure(folder: Path, config: list[str], shape: tuple[int, int] | None) -> dict[str, float]:
    """Games a second. The first epoch of a phase compiles, and the second is timed."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        features, run = Path(scratch, "features.h5"), Path(scratch, "run")
        if shape:
            write_features(features, (max(GAMES.values()), *shape), np.random.default_rng(0))
        flags = data_flags(
            source_dir=folder, data_dir=folder, features=features if shape else "none"
        )
        flags += [f"--config.{phase}.epochs=2" for phase in ("supervised", "hast")]
        timed("--config", *config, *flags, "--workdir", run)
        *_, warm = (timed("evaluate", "--workdir", run, "--split", "test") for _ in range(2))
        return logged_rates(run) | {"evaluate command": GAMES["test"] / warm["seconds"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=GUESSERS)
    names = parser.parse_args().only or GUESSERS
    with tempfile.TemporaryDirectory() as scratch:
        write_guesswhat(Path(scratch), GAMES, rounds=5)
        print(
            json.dumps({name: measure(Path(scratch), *GUESSERS[name]) for name in names}, indent=2)
        )


if __name__ == "__main__":
    main()
