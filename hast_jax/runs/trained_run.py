"""A run's model with its weights, and the splits that it can be used on."""

import dataclasses
import os
from typing import NamedTuple

import numpy as np
from etils import epath

from hast_jax.core import hosts
from hast_jax.data import catalogue
from hast_jax.data.named_files import moved_to
from hast_jax.data.preparation import prepare_split
from hast_jax.data.settings import DataSettings
from hast_jax.data.split import CLASS_NAMES, Split, training_splits
from hast_jax.errors import MissingFileError, UserError, error_context
from hast_jax.evaluation.overlap import Seen
from hast_jax.evaluation.predictor import predictor_of
from hast_jax.evaluation.split_scorer import Scoring
from hast_jax.models.network import Network, Params
from hast_jax.recipes.assembly import build_model
from hast_jax.runs.exports import read_weights
from hast_jax.runs.model_choice import Choice, choose
from hast_jax.runs.run_folder import EXPORTED_WEIGHTS, RunFolder
from hast_jax.runs.run_record import RunRecord
from hast_jax.tasks.task import Task


class DataChoice(NamedTuple):
    """Each value that is not empty replaces the run's data setting of that name."""

    source_dir: str = ""
    data_dir: str = ""
    features: str = ""
    version: str = ""
    statuses: str = ""
    dialogs: str = ""  # This and the next name the files of whichever split is asked for.
    dense: str = ""

    @property
    def names_files(self) -> bool:
        return bool(self.source_dir or self.features or self.version or self.dialogs or self.dense)

    def applied_to(self, data: DataSettings, split: str) -> DataSettings:
        """Returns `data` with these choices. Its own `source_dir` is dropped in any case."""
        if self.dense and split == "test":
            raise UserError("--dense is for train and val.")
        data = moved_to(data, self.source_dir) if self.source_dir else data
        changes = {
            key: getattr(self, key) for key in ("data_dir", "features", "version", "statuses")
        }
        if self.dialogs:
            data = dataclasses.replace(data, train_dense="", val_dense="")
        changes |= {f"{split}_dialogs": self.dialogs, f"{split}_dense": self.dense}
        given = {key: value for key, value in changes.items() if value}
        return dataclasses.replace(data, source_dir=self.source_dir, **given)


RUNS_OWN = DataChoice()


@dataclasses.dataclass(frozen=True)
class TrainedRun:
    path: epath.Path
    record: RunRecord
    model: Network
    params: Params
    choice: Choice

    @classmethod
    def load(
        cls, workdir: str | os.PathLike[str], phase: str = "", kind: str = "best"
    ) -> TrainedRun:
        folder = RunFolder(workdir)
        record = folder.read()
        settings = record.settings
        model, choice = (
            build_model(settings, record.tokenizer),
            choose(folder, settings, phase, kind),
        )
        if folder.exported():
            params = read_weights(folder.path / EXPORTED_WEIGHTS)
        else:
            params = folder.checkpoints(choice.phase).restore_params(choice.kind)
        return cls(folder.path, record, model, params, choice)

    @property
    def task(self) -> Task:
        return self.record.settings.task

    @property
    def reranks(self) -> bool:
        return self.choice.stage > 1

    def seen(self, data: DataChoice = RUNS_OWN) -> Seen:
        """Returns what the weights were trained on, and picked on if they were picked."""
        seen = self.record.whole_seen(data.data_dir)
        return seen if self.choice.val else seen._replace(val_dialogs=Seen().val_dialogs)

    def scores(self, split: Split, withhold: str = "", top: int | None = None) -> list[np.ndarray]:
        """Returns one array of scores for each ranking stage in use."""
        return self.scoring(split, withhold, top=top)(split)

    def scoring(
        self,
        split: Split,
        withhold: str = "",
        batch_size: int | None = None,
        top: int | None = None,
    ) -> Scoring:
        """Returns what `SplitScorer.scoring` does, for the run's weights."""
        batch_size = batch_size or self.record.settings.eval_batch_size
        predictor = predictor_of(self.model, split, batch_size, withhold)
        return predictor.scoring(self.params, self.reranks, top)

    def split(self, name: str, choice: DataChoice = RUNS_OWN) -> Split:
        """Refuses data that would give a wrong score."""
        record, data = self.record, self._data_settings(choice, name)
        part_of_val = (
            data.train_on_val and not (choice.source_dir or choice.dialogs) and name != "test"
        )
        file = "val" if part_of_val else name
        with hosts.lead_first():
            known = catalogue.completed(data, record.origins)
            try:
                own = None if choice.names_files else record.origins
                prepared = prepare_split(data, file, known, own)
            except MissingFileError as error:
                if choice.names_files:
                    raise
                cure = f"{error} If the data is elsewhere now, name its folder with --source_dir."
                if RunFolder(self.path).exported():
                    cure = f"{self.path} is an export, which holds no data. Give --source_dir."
                raise MissingFileError(cure) from error
        if file in record.origins and not choice.names_files:
            with error_context(f"Cannot evaluate {self.path} without --source_dir"):
                record.require_same_data({file: prepared.origin})
        if images := prepared.images:
            images.kind.require(record.features, images.origin.files[0], "the run's")
        if (record.origins["val"].version, prepared.origin.version) == ("1.0", "0.9"):
            raise UserError(f"{self.path} was trained on v1.0, which contains all of v0.9.")
        if part_of_val:
            by_photo = record.divides_val_by_photo
            split = training_splits({"val": prepared}, record.tokenizer, data, by_photo)[name]
        else:
            split = data.open_split(prepared, record.tokenizer)
        record.require_details(split.region_details, f"the features of {name}")
        return split

    def _data_settings(self, choice: DataChoice, split: str) -> DataSettings:
        trained = self.record.settings.data
        data = dataclasses.replace(
            trained,
            data_dir=self.record.data_dir,
            class_names=CLASS_NAMES in self.record.region_details,
            generated_dialogs=0 if trained.source_dir else trained.generated_dialogs,
        )
        data = choice.applied_to(data, split)
        if trained.has_features and not data.has_features:
            raise UserError(
                f"The run needs image features that are {self.record.features}. Name them with "
                "--features. To score it without images, add --withhold image."
            )
        if data.has_features and not trained.has_features:
            raise UserError("The run was trained without images, and reads none. Drop --features.")
        return data
