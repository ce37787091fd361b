"""A run's folder: what it was trained with, and whether it may go on with other settings."""

import dataclasses
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hast_jax import hosts
from hast_jax.console import say
from hast_jax.data.catalogue import SplitOrigin
from hast_jax.data.split import Split
from hast_jax.data.vocabulary import PAD, Vocabulary
from hast_jax.errors import UserError
from hast_jax.files import in_bucket, read_json, write_json
from hast_jax.models.network import Params
from hast_jax.settings import PHASES, Settings, flatten
from hast_jax.storage import stored_path
from hast_jax.tfds_builders.feature_files import FeatureKind
from hast_jax.tfds_builders.records import located
from hast_jax.training.checkpoints import Checkpoints

FORMAT_VERSION = 1

# What may differ on resume. Where data lies is free, because its content is compared.
_FREE_KEYS = {
    *("log_every", "checkpoint_every", "eval_batch_size", "max_steps", "profile_steps"),
    *("accumulation_steps", "model.sentence_layout", "model.precision"),
    *("data.source_dir", "data.data_dir", "data.version"),
    *(f"{phase}.epochs" for phase in PHASES),
}
_ANSWERS = "training_answers.json"
_WRITTEN_NAMES = ("config.json", "vocabulary.json", "metrics.jsonl", "checkpoints", "evaluation")


@dataclasses.dataclass(frozen=True)
class RunRecord:
    settings: Settings
    vocabulary: Vocabulary
    origins: dict[str, SplitOrigin]
    features: FeatureKind
    generated: bool
    trained_dialogs: np.ndarray  # fingerprints, those of `init_from` included

    @property
    def data_dir(self) -> str:
        """The run's, or nothing on a machine that lacks it."""
        folder = self.settings.data.data_dir
        return folder if in_bucket(folder) or os.path.isdir(folder) else ""

    def require_same_settings(self, settings: Settings) -> None:
        before, now = _fixed_values(self.settings), _fixed_values(settings)
        changes = [
            f"{key} was {before[key]!r} and is now {now[key]!r}"
            for key in before
            if before[key] != now[key]
        ]
        if changes:
            raise UserError(
                f"{'; '.join(changes)}. Undo that, or use a new --workdir "
                "(init_from carries the weights over)."
            )

    def require_same_data(self, origins: dict[str, SplitOrigin]) -> None:
        for split, part in itertools.product(origins, ("dialogs", "features")):
            before, now = getattr(self.origins[split], part), getattr(origins[split], part)
            gained_dense_labels = part == "dialogs" and before.digests == now.digests[:1]
            if before and before.digests != now.digests and not gained_dense_labels:
                raise UserError(
                    f"the {split} {part} ({', '.join(now.files)}) differ from those that it "
                    "started with."
                )


def _fixed_values(settings: Settings) -> dict[str, Any]:
    values = flatten(dataclasses.asdict(settings))
    values["data.features"] = "files" if settings.data.has_features else "none"
    for key in ("init_from", "data.glove"):  # They may have moved, and are not read again.
        values[key] = Path(values[key]).name
    return {key: value for key, value in values.items() if key not in _FREE_KEYS}


def _answers(settings: Settings, train: Split) -> Any:
    """Those to chat with. The few dialogs of a dense fine-tuning would have too few."""
    if settings.init_from and not any(getattr(settings, name).epochs for name in PHASES[:-1]):
        return read_json(stored_path(settings.init_from) / _ANSWERS)
    return train.said_answers()


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = stored_path(path)
        self._answers_path = self.path / _ANSWERS

    def checkpoints(self, phase: str) -> Checkpoints:
        return Checkpoints(self.path / "checkpoints" / phase)

    def trained_phases(self) -> list[str]:
        return [
            phase
            for phase in PHASES
            if any(self.checkpoints(phase).step(kind) for kind in ("latest", "best"))
        ]

    def resumable(self) -> RunRecord | None:
        """The run that training would continue here, if any."""
        if not (self.path / "run.json").exists():
            for name in _WRITTEN_NAMES:
                if (self.path / name).exists():
                    raise UserError(
                        f"{self.path} holds {name} but no run.json, so it is not a run folder. "
                        "Choose another --workdir."
                    )
            return None
        self._header()
        return self.read() if self.trained_phases() else None

    def read(self) -> RunRecord:
        header = self._header()
        config = read_json(self.path / "config.json")
        with located(self.path / "config.json"):
            settings = Settings.from_dict(config)
        vocabulary = Vocabulary(tuple(read_json(self.path / "vocabulary.json")))
        origins = {name: SplitOrigin.from_dict(origin) for name, origin in header["data"].items()}
        features, generated = FeatureKind(**header["features"]), header["generated_data"]
        trained = np.array(read_json(self.path / "trained_dialogs.json"), np.uint64)
        return RunRecord(settings, vocabulary, origins, features, generated, trained)

    def write(self, record: RunRecord, train: Split) -> None:
        hosts.wait_for_all()
        with hosts.lead_first():
            if hosts.is_lead():
                self._write(record)
                if not (train.games or (self.trained_phases() and self._answers_path.exists())):
                    write_json(self._answers_path, _answers(record.settings, train), indent=None)
            unseen = not (self.path / "run.json").exists()
        if hosts.highest([unseen])[0]:
            raise UserError(f"Not every host sees {self.path}. Use gs:// or a shared file system.")

    def _write(self, record: RunRecord) -> None:
        header = {
            "format_version": FORMAT_VERSION,
            "features": record.features._asdict(),
            "generated_data": record.generated,
            "data": {name: dataclasses.asdict(origin) for name, origin in record.origins.items()},
        }
        write_json(self.path / "run.json", header)
        write_json(self.path / "config.json", dataclasses.asdict(record.settings))
        write_json(self.path / "vocabulary.json", record.vocabulary.words, indent=0)
        write_json(self.path / "trained_dialogs.json", record.trained_dialogs.tolist(), indent=None)

    def answers(self, length: int) -> tuple[list[str], np.ndarray]:
        """The texts of the training answers, and their word ids [answers, length]."""
        texts, sentences = zip(*read_json(self._answers_path), strict=True)
        padded = [words + [PAD] * (length - len(words)) for words in sentences]
        return list(texts), np.array(padded, np.int32)

    def weights(self, phase: str = "", kind: str = "best") -> tuple[Params, dict[str, Any]]:
        """A phase's weights, by default the last one's, and what names them."""
        trained = self.trained_phases()
        if not trained:
            raise UserError(f"{self.path} holds no checkpoint yet. Train first.")
        phase = phase or trained[-1]
        if phase not in trained:
            raise UserError(f"{self.path} has no phase {phase}, only {' and '.join(trained)}.")
        checkpoints = self.checkpoints(phase)
        if not checkpoints.step(kind):  # The phase has not ended an epoch, or not saved since.
            kind = "latest" if kind == "best" else "best"
        step = checkpoints.step(kind)
        folder = f"checkpoints/{phase}/{kind}/{step}"
        return checkpoints.restore_params(kind), {"phase": phase, "checkpoint": folder}

    def set_aside(self, phases: Sequence[str]) -> None:
        """Moves away phases that followed from weights which are about to be trained further."""
        phases = [phase for phase in phases if phase in self.trained_phases()]
        hosts.wait_for_all()
        if phases and hosts.is_lead():
            self._set_aside(phases)
        hosts.wait_for_all()

    def _set_aside(self, phases: Sequence[str]) -> None:
        folders = (self.path / "superseded" / str(number) for number in itertools.count(1))
        folder = next(folder for folder in folders if not folder.exists())
        folder.mkdir(parents=True)
        if (self.path / "metrics.jsonl").exists():
            (self.path / "metrics.jsonl").copy(folder / "metrics.jsonl")
        if (self.path / "evaluation").exists():
            (self.path / "evaluation").rename(folder / "evaluation")
        for phase in phases:
            self.checkpoints(phase).folder.rename(folder / phase)
        say(f"An earlier phase got longer, so {', '.join(phases)} starts anew. See {folder}.")

    def _header(self) -> dict[str, Any]:
        if not (self.path / "run.json").exists():
            raise UserError(f"{self.path} is not a run folder: it has no run.json.")
        header = read_json(self.path / "run.json")
        version = header.get("format_version") if isinstance(header, dict) else None
        if version != FORMAT_VERSION:
            raise UserError(
                f"{self.path} has format version {version}, but this hast_jax reads "
                f"{FORMAT_VERSION}. Upgrade hast_jax."
            )
        return header
