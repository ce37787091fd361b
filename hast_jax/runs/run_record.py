"""What a run was trained with, and whether it may go on with other settings or data."""

import dataclasses
import itertools
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from hast_jax.core.console import say
from hast_jax.core.files import in_bucket
from hast_jax.core.keys import flatten
from hast_jax.data.catalogue import SplitOrigin
from hast_jax.data.preparation import as_prepared
from hast_jax.data.settings import FILE_KEYS
from hast_jax.errors import UserError
from hast_jax.evaluation.overlap import Seen
from hast_jax.recipes.settings import PHASES, Settings
from hast_jax.text.tokenizer import Tokenizer
from hast_jax.tfds_builders.feature_files import FeatureKind

# What may differ on resume. Where data lies is free, because its content is compared.
_FREE_KEYS = {
    *("log_every", "checkpoint_every", "eval_batch_size", "max_steps", "profile_steps"),
    *("accumulation_steps", "model.sentence_layout", "model.step_shape", "model.precision"),
    *("data.source_dir", "data.data_dir", "data.version", "code_dir"),
    *(f"data.{key}" for key in FILE_KEYS),
    *(f"{phase}.epochs" for phase in PHASES),
}


@dataclasses.dataclass(frozen=True)
class RunRecord:
    settings: Settings
    tokenizer: Tokenizer
    origins: dict[str, SplitOrigin]
    features: FeatureKind
    generated: bool
    seen: Seen  # It includes what the run's `init_from` has seen.
    trains_in_file_order: bool = False
    divides_val_by_photo: bool = True  # This matters only with `data.train_on_val`.
    region_details: tuple[str, ...] = ()  # The model got these besides the regions' features.

    @property
    def data_dir(self) -> str:
        """Returns the run's folder of prepared data, or nothing on a machine that lacks it."""
        folder = self.settings.data.data_dir
        return folder if in_bucket(folder) or os.path.isdir(folder) else ""

    def whole_seen(self, data_dir: str = "") -> Seen:
        """Returns `seen`. Release 0.1.0 noted only the dialogs, so prepared data gives the rest."""
        if len(self.seen.trained_images):
            return self.seen
        data = dataclasses.replace(self.settings.data, data_dir=data_dir or self.data_dir)
        parts = [self.seen]
        for name, origin in self.origins.items():
            if not (split := as_prepared(data, name, origin)):
                say(f"The run's {name} is not prepared here, so no overlap with it is counted.")
                continue
            records = np.flatnonzero(split.kept)
            dialogs = split.dialogs.metadata["fingerprints"][records]
            trained = np.isin(dialogs, self.seen.trained_dialogs)
            parts.append(Seen(trained_images=split.image_fingerprints(records[trained])))
            if name == "val":
                parts.append(Seen(val_dialogs=dialogs if trained.all() else dialogs[~trained]))
        return Seen.union(parts)

    def require_same_settings(self, settings: Settings, trained: Collection[str]) -> None:
        """Refuses changed settings, but not those of a phase that is not among the `trained`."""
        waiting = tuple(f"{phase}." for phase in PHASES if phase not in trained)
        before, now = fixed_values(self.settings), fixed_values(settings)
        changes = [
            f"{key} was {before[key]!r} and is now {now[key]!r}"
            for key in before
            if before[key] != now.get(key, before[key]) and not key.startswith(waiting)
        ]
        if changes:
            raise UserError(
                f"{'; '.join(changes)}. Undo that, or use a new --workdir "
                "(init_from carries the weights over)."
            )

    def require_details(self, details: Collection[str], whose: str) -> None:
        """Refuses regions that lack what the model has learnt to rely on."""
        if missing := [own for own in self.region_details if own not in details]:
            raise UserError(
                f"The model is trained on regions with {' and '.join(missing)}, which {whose} "
                "lack. Supply those, or train anew without them; see data.class_names."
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


def fixed_values(settings: Settings) -> dict[str, Any]:
    values = flatten(dataclasses.asdict(settings))
    values["data.features"] = "files" if settings.data.has_features else "none"
    if not settings.model.reranker:
        del values["model.rerank_design"]
    for key in (
        "init_from",
        "data.glove",
        "model.pretrained",
    ):  # They may have moved, and are not read again.
        values[key] = Path(values[key]).name
    return {key: value for key, value in values.items() if key not in _FREE_KEYS}
