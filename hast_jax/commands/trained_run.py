"""A run's weights and the split to use them on, as `evaluate` and `generate` name them."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from hast_jax.data.preparation import SplitOrigin, prepare_split, require_width
from hast_jax.data.split import Split, training_splits
from hast_jax.errors import UserError
from hast_jax.files import local_path
from hast_jax.models.ranker import Params, Ranker, build_ranker
from hast_jax.settings import DataSettings
from hast_jax.tfds_builders.records import located
from hast_jax.training.run_folder import RunFolder, RunRecord
from hast_jax.training.schedule import reranks


@dataclasses.dataclass(frozen=True)
class TrainedRun:
    path: Path
    record: RunRecord
    model: Ranker
    params: Params
    checkpoint: dict[str, Any]  # what names it
    split: Split
    origin: SplitOrigin

    @classmethod
    def load(cls, workdir: str, arguments: argparse.Namespace) -> "TrainedRun":
        folder = RunFolder(local_path(workdir))
        record = folder.read()
        params, checkpoint = folder.weights(arguments.phase, arguments.checkpoint)
        model = build_ranker(record.settings.model, len(record.vocabulary))

        data = _data_settings(record, arguments)
        part_of_val = data.train_on_val and not arguments.source_dir and arguments.split != "test"
        name = "val" if part_of_val else arguments.split
        prepared = prepare_split(data, name, record.origins)
        if name in record.origins and not _names_data(arguments):
            with located(f"Cannot evaluate {folder.path} without --source_dir"):
                record.require_same_data({name: prepared.origin})
        require_width(prepared, record.feature_width, "the run's")
        if (record.origins["val"].version, prepared.origin.version) == ("1.0", "0.9"):
            raise UserError(f"{folder.path} was trained on v1.0, which contains all of v0.9.")
        if part_of_val:
            split = training_splits({"val": prepared}, record.vocabulary, data)[arguments.split]
        else:
            split = Split(prepared, record.vocabulary, data)
        return cls(folder.path, record, model, params, checkpoint, split, prepared.origin)

    @property
    def reranks(self) -> bool:
        return reranks(self.record.settings, self.checkpoint["phase"])

    def output_folder(self, arguments: argparse.Namespace, *more: str) -> Path:
        """Evaluations of different things get different folders."""
        if arguments.output:
            return local_path(arguments.output)
        own = self.origin.digest in (origin.digest for origin in self.record.origins.values())
        parts = [
            arguments.split,
            arguments.source_dir and local_path(arguments.source_dir).name,
            self.origin.digest[:6] if _names_data(arguments) and not own else "",
            arguments.phase,
            arguments.checkpoint == "latest" and "latest",
            arguments.withhold and f"without_{arguments.withhold}",
            *more,
        ]
        return self.path / "evaluation" / "_".join(filter(None, parts))


def _names_data(arguments: argparse.Namespace) -> bool:
    return bool(arguments.source_dir or arguments.features or arguments.version)


def data_labels(arguments: argparse.Namespace) -> dict[str, str]:
    withheld = {"withheld": arguments.withhold} if arguments.withhold else {}
    return {"split": arguments.split, **withheld}


def _data_settings(record: RunRecord, arguments: argparse.Namespace) -> DataSettings:
    trained = record.settings.data
    data = dataclasses.replace(
        trained,
        source_dir=arguments.source_dir,
        data_dir=arguments.data_dir or record.data_dir,
        features=arguments.features or trained.features,
        version=arguments.version or trained.version,
        generated_dialogs=0 if trained.source_dir else trained.generated_dialogs,
    )
    if data.has_features != trained.has_features:
        raise UserError(f"--features does not fit a run with data.features={trained.features}.")
    if arguments.withhold == "image" and not data.has_features:
        raise UserError("The run has data.features=none, so there is no image to withhold.")
    return data
