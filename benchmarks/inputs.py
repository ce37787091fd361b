"""What both sides are fed: real dialogs, and random features of the paper's shape."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hast_jax.core.padding import PAD
from hast_jax.tasks.visdial.data import VisdialSplit
from hast_jax.tfds_builders.source_folder import dialog_files
from hast_jax.tfds_builders.visdial_files import read_dialogs

REGIONS, WIDTH = 36, 2048
STARTER_SENTENCE, STARTER_HISTORY = 20, 400  # the padded lengths that its networks expect


def write_random_features(source_dir: Path, folder: Path) -> None:
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    for split in ("train", "val"):
        path = folder / f"features_{split}.h5"
        if path.exists():
            continue
        dialogs = read_dialogs(dialog_files(source_dir, "auto", split)[1][0]).dialogs
        with h5py.File(path.with_suffix(".partial"), "w") as file:
            file["image_id"] = [dialog.image_id for dialog in dialogs]
            features = file.create_dataset("features", (len(dialogs), REGIONS, WIDTH), np.float16)
            for row in range(len(dialogs)):
                features[row] = rng.random((REGIONS, WIDTH), np.float32).astype(np.float16)
        path.with_suffix(".partial").rename(path)


def write_starter_dialogs(split: Any, count: int, path: Path) -> None:
    """The split's first dialogs as the tensors that the starter's networks take."""
    examples = [_starter_example(split, index) for index in range(min(count, len(split)))]
    arrays = {key: np.stack([example[key] for example in examples]) for key in examples[0]}
    np.savez(path, allow_pickle=False, vocabulary_size=len(split.tokenizer), **arrays)


def _starter_example(split: VisdialSplit, index: int) -> dict[str, np.ndarray]:
    dialog = split.dialog(index)
    questions = split.questions[dialog.questions]
    answers = split.answer_words(dialog.answers)
    said, history = (
        split.captions(np.array([index]))[0],
        np.zeros((len(questions), STARTER_HISTORY), np.int64),
    )
    for row, question, answer in zip(history, questions, answers, strict=True):
        words = said[said != PAD][:STARTER_HISTORY]
        row[: len(words)] = words
        said = np.concatenate([words, question, answer, [split.tokenizer.end]])

    example = {"hist": history}
    options = split.answer_words(dialog.options)
    example |= {"ques": _padded(questions), "opt": _padded(options)}
    lengths = {f"{key}_len": (tokens != PAD).sum(-1) for key, tokens in example.items()}
    for key, tokens in (("ans", answers), ("opt", options)):  # for the generative decoder
        marked = split.tokenizer.add_start_end(tokens)
        example[f"{key}_out"] = _padded(marked[..., 1:])
        example[f"{key}_in"] = _padded(marked) * (example[f"{key}_out"] != PAD)
    features = split.image(index).astype(np.float32)
    features /= np.linalg.norm(features, axis=-1, keepdims=True)
    return {**example, **lengths, "img_feat": features, "ans_ind": dialog.targets.astype(np.int64)}


def _padded(tokens: np.ndarray) -> np.ndarray:
    padded = np.zeros((*tokens.shape[:-1], STARTER_SENTENCE), np.int64)
    padded[..., : tokens.shape[-1]] = tokens[..., :STARTER_SENTENCE]
    return padded
