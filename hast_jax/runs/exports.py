"""An export: one model of a run, without its checkpoints, its logs or any path."""

import dataclasses
import json
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy
from etils import epath
from flax.traverse_util import flatten_dict, unflatten_dict

from hast_jax.core.files import cut_off, require_file, write_bytes
from hast_jax.models.network import Params
from hast_jax.pretrained.hub import names_folder
from hast_jax.runs.checkpoint_files import checksum
from hast_jax.runs.model_choice import Choice
from hast_jax.runs.run_folder import EXPORTED_WEIGHTS, RunFolder, TrainingAnswers
from hast_jax.runs.run_record import RunRecord
from hast_jax.tfds_builders.origins import Origin


def write_export(
    folder: epath.Path, record: RunRecord, answers: TrainingAnswers, params: Params, choice: Choice
) -> None:
    arrays = jax.tree.map(lambda own: np.asarray(own, order="C"), flatten_dict(params, sep="/"))
    content = safetensors.numpy.save(arrays, {"crc32": str(checksum(arrays))})
    write_bytes(folder / EXPORTED_WEIGHTS, content)
    RunFolder(folder).write_here(_without_paths(record), answers, export=choice._asdict())


def read_weights(path: epath.Path) -> Params:
    require_file(path)
    content = path.read_bytes()
    try:
        arrays = safetensors.numpy.load(content)
    except safetensors.SafetensorError as error:
        raise cut_off(Path(path), error) from error
    # The library gives the metadata only for a local file, and an export may lie in a bucket.
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    if header.get("__metadata__", {}).get("crc32") not in (None, str(checksum(arrays))):
        raise cut_off(Path(path), "its checksum differs")
    return unflatten_dict(arrays, sep="/")


def _without_paths(record: RunRecord) -> RunRecord:
    """The digests of the data stay, so that prepared data is still found and overlaps counted."""

    def unnamed(origin: Origin) -> Origin:
        return Origin([path.name for path in origin.paths], origin.digests)

    origins = {
        name: dataclasses.replace(
            own,
            source_dir="",
            dialogs=unnamed(own.dialogs),
            features=own.features and unnamed(own.features),
            features_place="",
        )
        for name, own in record.origins.items()
    }
    data = record.settings.data
    data = dataclasses.replace(
        data,
        source_dir="",
        data_dir="",
        glove="",
        features="auto" if data.has_features else "none",
        generated_dialogs=0 if data.source_dir else data.generated_dialogs,
    )
    model = record.settings.model
    if names_folder(model.pretrained):
        model = dataclasses.replace(model, pretrained=Path(model.pretrained).name)
    settings = dataclasses.replace(
        record.settings, data=data, model=model, init_from="", init_phase="", code_dir=""
    )
    return dataclasses.replace(record, settings=settings, origins=origins)
