"""The HDF5 files of the first VisDial code, HCIAE and FGA: a data set for each split, and no ids.

Each data set is a feature file of its own, with a path such as `data_img.h5/images_val`.
"""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hast_jax.core.files import read_json
from hast_jax.errors import UserError, error_context
from hast_jax.tfds_builders.feature_files import FeatureFile, Image, ids_of, split_named
from hast_jax.tfds_builders.layouts.axes import Axes
from hast_jax.tfds_builders.layouts.h5 import axes_of
from hast_jax.tfds_builders.layouts.hdf5 import opened
from hast_jax.tfds_builders.records import field, typed_field

SPLIT_DATASET = re.compile(r"images_(train|val|test)|(train|val|test)_features")


@dataclasses.dataclass(frozen=True)
class LuaFile(FeatureFile):
    axes: Axes

    @classmethod
    def stored_in(cls, path: Path) -> list[Path]:
        return [path.parent, path.parent.with_name("visdial_params.json")]

    @classmethod
    def open(cls, path: Path, data_dir: Path) -> LuaFile:
        (h5_path, params), split = cls.stored_in(path), split_named(path.name)
        if not params.is_file():
            raise UserError(
                f"{h5_path} holds no image ids. They are in the visdial_params.json that came "
                f'with it, as "unique_img_{split}". Put that file in {params.parent}.'
            )
        names = _listed_images(params, split)
        with opened(h5_path) as file:
            axes, count = axes_of(file, path.name), len(file[path.name])
            if count != len(names):
                raise UserError(f'"{path.name}" has {count} images, but {params} has {len(names)}.')
        return cls(path, ids_of(names), np.full(count, axes.regions), axes.width, axes, names=names)

    def images(self, rows: slice) -> Iterator[Image]:
        with opened(self.path.parent) as file:
            block = file[self.path.name][rows]
        for image_id, features in zip(self.image_ids[rows].tolist(), block, strict=True):
            yield Image(image_id, self.axes.rows(features)).without_padding()


def _listed_images(params: Path, split: str | None) -> list[str]:
    content = read_json(params)
    with error_context(params):
        if isinstance(content, dict) and f"img_{split}" in content:  # HCIAE lists records.
            return [str(field(own, "imgId")) for own in typed_field(content, f"img_{split}", list)]
        return list(map(str, typed_field(content, f"unique_img_{split}", list)))
