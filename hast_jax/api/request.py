"""What to run a trained model on, and where its results go."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from hast_jax.core import hosts
from hast_jax.core.files import local_path
from hast_jax.core.keys import keys_of, narrow, one_of
from hast_jax.core.storage import stored_path
from hast_jax.data.split import CLASS_NAMES, Split
from hast_jax.errors import UserError
from hast_jax.evaluation.results_folder import ResultsFolder
from hast_jax.runs.run_folder import evaluation_folder
from hast_jax.runs.trained_run import DataChoice, TrainedRun


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """Holds the options that `evaluate` and `generate` share. Their flags have the same names."""

    split: str = one_of("val", "train", "test")
    withhold: str = one_of("", "history", "answers", "image", "class_names")
    history: str = one_of("true", "own")
    phase: str = ""
    checkpoint: str = one_of("best", "latest")
    output: str = ""
    source_dir: str = ""
    data_dir: str = ""
    features: str = ""
    version: str = ""
    statuses: str = ""
    dialogs: str = ""
    dense: str = ""

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Request:
        for name in options.keys() - keys_of(cls).keys():
            raise UserError(f"There is no option {name}. docs/api.md lists the options.")
        request = narrow(cls, {name: own for name, own in options.items() if own is not None})
        if request.own_history and request.withhold in ("history", "answers"):
            raise UserError(
                f"--withhold {request.withhold} leaves --history no answers to replace."
            )
        return request

    @property
    def own_history(self) -> bool:
        return self.history == "own"

    @property
    def data(self) -> DataChoice:
        return DataChoice(*(getattr(self, name) for name in DataChoice._fields))

    @property
    def labels(self) -> dict[str, str]:
        changes = {"withheld": self.withhold, "history": "own" * self.own_history}
        changes["statuses"] = self.statuses
        return {"split": self.split} | {name: own for name, own in changes.items() if own}

    def load(self, workdir: str | os.PathLike[str]) -> TrainedRun:
        trained = TrainedRun.load(workdir, self.phase, self.checkpoint)
        if self.withhold == "image" and not trained.record.features.width:
            raise UserError("The run has data.features=none, so there is no image to withhold.")
        if self.withhold == "class_names" and CLASS_NAMES not in trained.record.region_details:
            raise UserError(f"{trained.path} reads no class names, so there are none to withhold.")
        if self.statuses and trained.task.gives_answers:
            raise UserError(f"--statuses chooses among games, and {trained.path} is no guesser.")
        return trained

    def named_output(self, files: Sequence[str]) -> ResultsFolder | None:
        """Checks `output`, if it is given. Only the lead host gets a folder."""
        wanted = self.output and hosts.is_lead()
        return ResultsFolder(stored_path(self.output), files) if wanted else None

    def default_output(
        self,
        trained: TrainedRun,
        split: Split,
        files: Sequence[str],
        *more: str,
        limit: int | None = None,
    ) -> ResultsFolder | None:
        """Evaluations of different things get different folders in the run."""
        if not hosts.is_lead():
            return None
        own = split.origin.digest in (origin.digest for origin in trained.record.origins.values())
        parts = [
            self.split,
            self.source_dir and local_path(self.source_dir).name,
            split.origin.digest[:6] if self.data.names_files and not own else "",
            "_".join(re.findall(r"\w+", self.statuses)),
            self.phase,
            "latest" * (self.checkpoint == "latest"),
            self.withhold and f"without_{self.withhold}",
            "own_history" * self.own_history,
            *more,
        ]
        return ResultsFolder.in_run(evaluation_folder(trained.path, parts, limit), files)
