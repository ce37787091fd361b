"""Has a release store tiny runs, their prepared data and an `extract` file, as one archive.

    python -m tests.stored.make RELEASE/.venv/bin/hast-jax tests/stored/NAME.tar.xz

The archive's `expected.json` has each run's recipe, and what the release printed for that run.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from tests.extraction.test_extract_backbones import write_dinov2
from tests.extraction.test_extract_photos import write_photos
from tests.game_samples import FLAGS, write_games, write_lines
from tests.samples import OPTIONS, as_text, dialog_file, write_features, write_json

# The ids are out of order, so that the archive shows any change in how order is treated.
IMAGE_IDS = {"train": [35, 31, 39, 30, 38, 33, 36, 32, 40, 37, 34], "val": [62, 60, 64, 61, 63]}
QUESTIONS = "is it red\nthe dog is big\n"
STOPPED_AFTER_STEPS = 7
SHORT = "batch_size=4", "log_every=1", "model.blocks=1", "supervised.epochs=2", "hast.epochs=0"
DENSE = "supervised.epochs=0", "dense.epochs=2", "data.train_on_val=0.6", "init_from=runs/hciae"
# Each run's source folder, config and overrides.
RECIPES = {
    "hacan": ("visdial", "hacan_hast", "hast.epochs=1", "hast.top_k=2"),
    "hciae": ("visdial", "hciae_hast"),
    "late_fusion": ("visdial", "late_fusion", "data.features=none"),
    "mfb": ("visdial", "synergistic", "joint.epochs=2"),
    "generative": ("visdial", "synergistic_generative", "joint.epochs=1"),
    "dense": ("visdial", "hciae_hast", *DENSE),
    "own_photos": ("own", "hciae_hast"),
    "hacan_guesser": ("games", "guesswhat_hacan_hast", "hast.epochs=1"),
    "hred_guesser": ("games", "guesswhat_hred_hast"),
    "lstm_guesser": ("games", "guesswhat_hred_hast", "model.encoder=lstm"),
    "stopped": ("visdial", "hciae_hast", "supervised.epochs=5", "checkpoint_every=1"),
}


def write_sources(root):
    visdial, own = root / "sources" / "visdial", root / "sources" / "own"
    for folder in (visdial, own):
        folder.mkdir(parents=True)
    write_games(root / "sources" / "games")
    for seed, (split, image_ids) in enumerate(IMAGE_IDS.items()):
        content = dialog_file(image_ids, seed)
        write_json(visdial / f"visdial_1.0_{split}.json", content)
        write_features(visdial / f"features_{split}.h5", image_ids)
        write_lines(own / f"dialogs_{split}.jsonl", as_text(content))
        write_photos(root / "photos", *(f"{image_id}.jpg" for image_id in image_ids))
    relevances = [n % 3 / 2 for n in range(OPTIONS)]
    dense = [{"image_id": i, "round_id": 1, "gt_relevance": relevances} for i in IMAGE_IDS["val"]]
    write_json(visdial / "visdial_1.0_val_dense_annotations.json", dense)
    # A zip keeps the checksums by which `extract` knows its photos, and a folder's times change.
    shutil.make_archive(root / "photos", "zip", root / "photos")
    shutil.rmtree(root / "photos")
    write_dinov2(root / "weights", depth=1)


def recipe_flags(name):
    source, config, *overrides = RECIPES[name]
    paths = f"data.source_dir=sources/{source}", "data.data_dir=prepared"
    return ["--config", config, *FLAGS, *(f"--config.{o}" for o in (*SHORT, *paths, *overrides))]


def stop_half_way(program, flags):
    log = Path("runs/stopped/metrics.jsonl")
    process = subprocess.Popen([program, *flags, "--workdir", "runs/stopped"])
    while not log.exists() or log.read_text().count("\n") < STOPPED_AFTER_STEPS:
        assert process.poll() is None
        time.sleep(0.001)
    process.terminate()
    assert process.wait() == 143


def store(program):
    def printed(*arguments):
        return subprocess.check_output([program, *arguments], input=QUESTIONS, text=True)

    photos = "--images", "photos.zip", "--weights", "weights"
    printed("extract", *photos, "--output", "sources/own/features.h5")
    expected = {name: {"flags": recipe_flags(name)} for name in RECIPES}
    for name, entry in expected.items():
        workdir = f"runs/{name}"
        if name == "stopped":
            stop_half_way(program, entry["flags"])
            shutil.copytree(workdir, "resumed")
            entry["resumed"] = json.loads(printed(*entry["flags"], "--workdir", "resumed"))
            log = Path("resumed/metrics.jsonl").read_text().splitlines()
            entry["losses"] = [json.loads(line)["loss"] for line in log]
        else:
            printed(*entry["flags"], "--workdir", workdir)
        entry["metrics"] = json.loads(printed("evaluate", "--workdir", workdir))
        if RECIPES[name][0] != "games":
            entry["chat"] = printed("chat", "--workdir", workdir, "--image_id", "60")
    # Release 0.1.0 trains to the end in such a folder, and then fails to read its checkpoints.
    subprocess.run([program, *recipe_flags("hciae"), "--workdir", "runs/hciae [v2]"], check=False)
    write_json(Path("expected.json"), expected)


def anonymous(member):
    """TensorBoard names its files after the machine, so they stay out."""
    if "tensorboard" in member.name:
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    program, output = map(os.path.abspath, sys.argv[1:])
    with tempfile.TemporaryDirectory(prefix="stored_") as root:
        os.chdir(root)
        write_sources(Path(root))
        store(program)
        with tarfile.open(output, "w:xz") as archive:
            for name in ("expected.json", "photos.zip", "weights", "sources", "prepared", "runs"):
                archive.add(name, filter=anonymous)


if __name__ == "__main__":
    main()
