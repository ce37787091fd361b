"""What `train` will do in a folder, and whether it may. Nothing here writes to that folder."""

import dataclasses
import sys
from collections.abc import Mapping
from pathlib import Path

from hast_jax.core.files import in_bucket, local_path
from hast_jax.core.storage import stored_path
from hast_jax.data.catalogue import data_folder
from hast_jax.data.image_tokens import require_own_image_tokens
from hast_jax.data.preparation import PreparedSplit, prepare_for_training, resolve_settings
from hast_jax.data.settings import DataSettings
from hast_jax.data.split import CLASS_NAMES, Split, training_splits, training_tokenizer
from hast_jax.errors import UserError, error_context
from hast_jax.evaluation.overlap import Seen
from hast_jax.pretrained.chat_tokenizer import ChatTokenizer
from hast_jax.pretrained.hub import names_folder
from hast_jax.recipes.assembly import published_tokenizer
from hast_jax.recipes.settings import Settings
from hast_jax.runs.run_folder import RunFolder
from hast_jax.runs.run_record import RunRecord
from hast_jax.text.tokenizer import Tokenizer
from hast_jax.tfds_builders.feature_files import FeatureKind
from hast_jax.training.initialization import require_same_model
from hast_jax.training.phases import Phase, plan_phases


def plan_run(
    settings: Settings, run: RunFolder | None = None
) -> tuple[RunRecord, list[Phase], Split]:
    """Returns what the run will record, its phases, and its val."""
    earlier, place = (run.resumable(), run.path) if run else (None, "")
    inherited = earlier or (RunFolder(settings.init_from).read() if settings.init_from else None)
    refusal = f"Cannot resume {place}"
    if inherited and inherited.settings.data.dataset != settings.data.dataset:
        raise UserError(
            f"{place if earlier else settings.init_from} is a run on "
            f"{inherited.settings.data.dataset}, not on {settings.data.dataset}."
        )
    settings = _with_absolute_paths(settings, inherited)
    data, known = resolve_settings(settings.data, inherited.origins if inherited else None)
    settings = dataclasses.replace(settings, data=data)
    if run and earlier:
        with error_context(refusal):
            earlier.require_same_settings(settings, run.trained_phases())

    tokenizer = inherited.tokenizer if inherited else published_tokenizer(settings)
    prepared = prepare_for_training(settings.data, known, earlier.origins if earlier else None)
    origins = {name: split.origin for name, split in prepared.items()}
    if earlier:
        with error_context(f"{refusal}, so use a new --workdir or the old files"):
            earlier.require_same_data(origins)
    images = prepared["val"].images
    features = images.kind if images else FeatureKind()
    if inherited and not earlier:
        require_same_model(inherited, settings, features)
    tokenizer = tokenizer or training_tokenizer(prepared, settings.data)
    by_photo = earlier is None or earlier.divides_val_by_photo
    splits = _splits(prepared, tokenizer, settings.data, earlier, by_photo)
    if isinstance(tokenizer, ChatTokenizer):
        require_own_image_tokens(tokenizer.published, features)
    for name, limit in (("train", data.train_limit), ("val", data.val_limit)):
        if limit:
            splits[name] = splits[name].by_image_id(limit)
    in_file_order = earlier is not None and earlier.trains_in_file_order
    phases = plan_phases(
        settings, splits["train"] if in_file_order else splits["train"].by_image_id()
    )

    trained = [phase.split for phase in phases if phase.steps]
    seen = [Seen(split.fingerprints(), split.image_fingerprints()) for split in trained]
    seen.append(Seen(val_dialogs=splits["val"].fingerprints()))
    if inherited:
        seen.append(inherited.whole_seen(inherited.data_dir or settings.data.data_dir))
    record = RunRecord(
        settings=settings,
        tokenizer=tokenizer,
        origins=origins,
        features=features,
        generated=any(split.generated for split in splits.values()),
        seen=Seen.union(seen),
        trains_in_file_order=in_file_order,
        divides_val_by_photo=by_photo,
        region_details=(earlier or splits["train"]).region_details,
    )
    for name, split in splits.items():
        record.require_details(split.region_details, f"the features of {name}")
    return record, phases, splits["val"]


def _splits(
    prepared: Mapping[str, PreparedSplit],
    tokenizer: Tokenizer,
    data: DataSettings,
    earlier: RunRecord | None,
    by_photo: bool,
) -> dict[str, Split]:
    """A model that trains without class names gets none in val either."""
    splits = training_splits(prepared, tokenizer, data, by_photo)
    known = (earlier or splits["train"]).region_details
    if CLASS_NAMES not in known and CLASS_NAMES in splits["val"].region_details:
        unnamed = dataclasses.replace(data, class_names=False)
        return training_splits(prepared, tokenizer, unnamed, by_photo)
    return splits


def _with_absolute_paths(settings: Settings, earlier: RunRecord | None) -> Settings:
    """Makes the saved config mean the same from any folder."""
    data = settings.data
    if earlier and not data.data_dir:
        data = dataclasses.replace(data, data_dir=earlier.data_dir)
    data = dataclasses.replace(data, data_dir=str(data_folder(data)))
    init_from = settings.init_from and str(stored_path(settings.init_from))
    model = settings.model
    if model.pretrained and names_folder(model.pretrained):
        model = dataclasses.replace(model, pretrained=str(local_path(model.pretrained)))
    return dataclasses.replace(settings, data=data, model=model, init_from=init_from)


def require_continuable(phases: list[Phase], run: RunFolder) -> None:
    for phase in phases:
        checkpoints = run.checkpoints(phase.name)
        latest, best = checkpoints.step("latest"), checkpoints.step("best")
        # A run that broke off at its first validation has a best and no latest, and may restart.
        if (
            best
            and not latest
            and (best > phase.steps_per_epoch or run.trained_phases()[-1] != phase.name)
        ):
            raise UserError(
                f"Cannot resume {run.path}: {checkpoints.folder / 'latest'} is gone. "
                "Start a new --workdir with init_from."
            )
        done = max(latest, best)
        if done > phase.steps:
            raise UserError(
                f"Cannot resume {run.path}: phase {phase.name} has run {done} steps, but "
                f"{phase.name}.epochs and max_steps now allow {phase.steps}."
            )


def require_code_outside(settings: Settings, run: RunFolder) -> None:
    for key, name in settings.own_parts:
        file = getattr(sys.modules[name.partition(":")[0]], "__file__", None)
        if (
            file
            and not in_bucket(run.path)
            and Path(file).resolve().is_relative_to(Path(run.path).resolve())
        ):
            raise UserError(
                f"{key}={name} lies in {run.path}, and a run folder's files are never executed. "
                "Choose another --workdir, such as a subfolder."
            )
