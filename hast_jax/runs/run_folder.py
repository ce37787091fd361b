"""The files of a run's folder."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from etils import epath

from hast_jax.core import hosts
from hast_jax.core.console import say
from hast_jax.core.files import read_json, write_json
from hast_jax.core.storage import stored_path
from hast_jax.data.catalogue import SplitOrigin
from hast_jax.errors import UserError, error_context
from hast_jax.evaluation.overlap import Seen
from hast_jax.pretrained.chat_model import ChatModel
from hast_jax.pretrained.chat_tokenizer import ChatTokenizer
from hast_jax.pretrained.pieces import PieceTokenizer
from hast_jax.pretrained.published import Published
from hast_jax.recipes.settings import PHASES, Settings
from hast_jax.runs import migrations
from hast_jax.runs.checkpoints import Checkpoints
from hast_jax.runs.run_record import RunRecord
from hast_jax.text.tokenizer import Tokenizer
from hast_jax.tfds_builders.feature_files import FeatureKind

_HEADER, _ANSWERS, _LOG = "run.json", "training_answers.json", "metrics.jsonl"
_PRETRAINED, _CHAT_MODEL = "pretrained_model", "chat_model"
_SEEN = tuple(f"{field}.json" for field in Seen._fields)
_RECORD = ("config.json", "vocabulary.json", *_SEEN)
_RESULTS = (_LOG, "checkpoints", "evaluation")

EXPORTED_WEIGHTS = "weights.safetensors"
TrainingAnswers = list[
    tuple[str, list[int]]
]  # It holds the text and word ids of each training answer.


def evaluation_folder(run: epath.Path, parts: Sequence[str], limit: int | None) -> epath.Path:
    """Names a run's folder of results after the `parts` that are not empty."""
    return run / "evaluation" / "_".join(filter(None, [*parts, f"first_{limit}" if limit else ""]))


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not os.fspath(path).strip():
            raise UserError("The run folder's name is empty. Use . for the current folder.")
        self.path = stored_path(path)

    def checkpoints(self, phase: str) -> Checkpoints:
        return Checkpoints(self.path / "checkpoints" / phase)

    def own_answers_file(self, phase: str) -> epath.Path:
        return self.checkpoints(phase).folder / "own_answers.json"

    def trained_phases(self) -> list[str]:
        return [
            phase
            for phase in PHASES
            if any(self.checkpoints(phase).steps(kind) for kind in ("latest", "best"))
        ]

    def resumable(self) -> RunRecord | None:
        """Returns the run that training would continue here, if any."""
        if not (self.path / _HEADER).exists():
            for name in self._present(*_RECORD, _ANSWERS, _PRETRAINED, *_RESULTS):
                raise UserError(
                    f"{self.path} holds {name} but no run.json, so it is not a run folder. "
                    "Choose another --workdir."
                )
            return None
        if self.exported():
            raise UserError(
                f"{self.path} is an export. Use it as init_from, with another --workdir."
            )
        return self.read() if self.trained_phases() else None

    def exported(self) -> dict[str, Any] | None:
        """Returns which weights the folder holds if it is an export, and else nothing."""
        return self._header().get("export") if self._present(EXPORTED_WEIGHTS, _HEADER) else None

    def read(self) -> RunRecord:
        with self._documents(_SEEN[0], *self._present(*_SEEN[1:])) as documents:
            header, (settings, origins) = documents[_HEADER], self._inputs(documents)
            return RunRecord(
                settings=settings,
                tokenizer=self._tokenizer(header),
                origins=origins,
                features=FeatureKind(**header["features"]),
                generated=header["generated_data"],
                seen=Seen(*(np.array(documents.get(name, []), np.uint64) for name in _SEEN)),
                trains_in_file_order=header["trains_in_file_order"],
                divides_val_by_photo=header.get("divides_val_by_photo", True),
                region_details=tuple(header.get("region_details", ())),
            )

    def read_inputs(self) -> tuple[Settings, dict[str, SplitOrigin]]:
        """Returns the config and the data's origins, without opening a pretrained model."""
        with self._documents() as documents:
            return self._inputs(documents)

    def _inputs(self, documents: migrations.Documents) -> tuple[Settings, dict[str, SplitOrigin]]:
        with error_context(self.path / "config.json"):
            settings = Settings.from_dict(documents["config.json"], stored=True)
        origins = documents[_HEADER]["data"]
        return settings, {name: SplitOrigin.from_dict(own) for name, own in origins.items()}

    @contextlib.contextmanager
    def _documents(self, *more: str) -> Iterator[migrations.Documents]:
        documents = {_HEADER: self._header()}
        documents |= {name: read_json(self.path / name) for name in ("config.json", *more)}
        try:
            migrations.migrate(documents)
            yield documents
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"The JSON files of {self.path} have been altered ({error!r})."
            ) from error

    def _tokenizer(self, header: dict[str, Any]) -> Tokenizer:
        if digest := header.get(_PRETRAINED):
            return PieceTokenizer.of(Published.kept_in(self.path / _PRETRAINED, digest))
        if digest := header.get(_CHAT_MODEL):
            return ChatTokenizer.of(ChatModel.kept_in(self.path / _PRETRAINED, digest))
        return Tokenizer(tuple(read_json(self.path / "vocabulary.json")))

    def write(self, record: RunRecord, answers: TrainingAnswers) -> None:
        hosts.wait_for_all()
        with hosts.lead_first():
            if hosts.is_lead():
                self.write_here(record, answers)
            unseen = not (self.path / _HEADER).exists()
        if hosts.highest([unseen])[0]:
            raise UserError(f"Not every host sees {self.path}. Use gs:// or a shared file system.")

    def write_here(self, record: RunRecord, answers: TrainingAnswers, **notes: Any) -> None:
        """Writes the JSON files from this host alone."""
        header = {
            **notes,
            "format_version": migrations.FORMAT_VERSION,
            "features": record.features._asdict(),
            "generated_data": record.generated,
            "trains_in_file_order": record.trains_in_file_order,
            "divides_val_by_photo": record.divides_val_by_photo,
            "data": {name: dataclasses.asdict(origin) for name, origin in record.origins.items()},
        }
        published = getattr(record.tokenizer, "published", None)
        if published:
            kind = _CHAT_MODEL if isinstance(published, ChatModel) else _PRETRAINED
            header |= {kind: published.digest, "region_details": record.region_details}
        resumed = self.trained_phases()
        if not resumed:
            self._keep_earlier_run()
            write_json(self.path / _HEADER, header)  # It marks the files below as a run's.
        write_json(self.path / "config.json", dataclasses.asdict(record.settings))
        if not published:
            write_json(self.path / "vocabulary.json", record.tokenizer.words, indent=0)
        elif not resumed:  # With its own copy, the run needs no network and meets no new revision.
            published.keep_in(self.path / _PRETRAINED)
        for name, fingerprints in zip(_SEEN, record.seen, strict=True):
            write_json(self.path / name, fingerprints.tolist(), indent=None)
        if answers and not (resumed and self._present(_ANSWERS)):
            write_json(self.path / _ANSWERS, answers, indent=None)
        if resumed:  # The format version rises only once the other files have that format.
            write_json(self.path / _HEADER, header)

    def answers(self) -> TrainingAnswers:
        return read_json(self.path / _ANSWERS) if self._present(_ANSWERS) else []

    def set_aside(self, phases: Sequence[str]) -> None:
        """Moves away phases that followed from weights which are about to be trained further."""
        phases = [phase for phase in phases if phase in self.trained_phases()]
        hosts.wait_for_all()
        if phases and hosts.is_lead():
            folder = self._supersede(copied=[_LOG], moved=["evaluation"])
            for phase in phases:
                self.checkpoints(phase).folder.rename(folder / phase)
            say(f"An earlier phase got longer, so {', '.join(phases)} starts anew. See {folder}.")
        hosts.wait_for_all()

    def set_aside_evaluations(self) -> None:
        """Moves away the results of weights that have been trained further since."""
        if hosts.is_lead() and self._present("evaluation"):
            folder = self._supersede(copied=[], moved=["evaluation"])
            say(f"The evaluations from before this training are now in {folder}.")

    def _keep_earlier_run(self) -> None:
        """A run without checkpoints cannot go on, but its config, log and scores still count."""
        if self._present(*_RESULTS):
            folder = self._supersede([_HEADER, *_RECORD, _ANSWERS], [*_RESULTS, "tensorboard"])
            say(f"The run in this folder has no checkpoint to go on from. It is now in {folder}.")

    def _supersede(self, copied: Sequence[str], moved: Sequence[str]) -> epath.Path:
        folders = (self.path / "superseded" / str(number) for number in itertools.count(1))
        folder = next(folder for folder in folders if not folder.exists())
        folder.mkdir(parents=True)
        for name in self._present(*copied):
            (self.path / name).copy(folder / name)
        for name in self._present(*moved):
            (self.path / name).rename(folder / name)
        return folder

    def _present(self, *names: str) -> list[str]:
        return [name for name in names if (self.path / name).exists()]

    def _header(self) -> dict[str, Any]:
        if not (self.path / _HEADER).exists():
            raise UserError(f"{self.path} is not a run folder: it has no run.json.")
        header = read_json(self.path / _HEADER)
        migrations.require_readable(header, self.path)
        return header
