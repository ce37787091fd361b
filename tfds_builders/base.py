"""What the builders share: one split of records, named by the content of its sources."""

import contextlib
import functools
import json
import os
import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from etils import epath
from tensorflow_datasets.core.writer import ExampleWriter

from hast_jax.core.files import in_bucket, local_path
from hast_jax.core.storage import cache_folder, copy_files, locked, stored_path
from hast_jax.errors import UserError
from hast_jax.tfds_builders.origins import Origin

_LAST_FILE = "dataset_info.json"


def data_root(data_dir: str | os.PathLike[str] | None) -> epath.Path:
    """Returns the folder of all prepared data: the named one, or else TFDS's default."""
    return stored_path(data_dir or os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets"))


def working_folder(data_dir: Any) -> Path:
    """Returns where that data is built and read. Buckets are slow to read at random."""
    return cache_folder() / "prepared" if in_bucket(data_dir) else Path(data_dir)


def vector(dtype: type) -> tfds.features.Tensor:
    """Matrices are stored flat: without TensorFlow, TFDS cannot decode two unknown axes."""
    return tfds.features.Tensor(shape=(None,), dtype=dtype, encoding="bytes")


def flattened(record: dict[str, Any]) -> dict[str, Any]:
    return {key: np.ravel(value) if np.ndim(value) else value for key, value in record.items()}


class ArrayMetadata(tfds.core.Metadata):
    """Arrays in `metadata.npz`, the other values in `metadata.json`."""

    def save_metadata(self, data_dir: str) -> None:
        arrays = {key: value for key, value in self.items() if isinstance(value, np.ndarray)}
        others = {key: value for key, value in self.items() if key not in arrays}
        np.savez(Path(data_dir, "metadata.npz"), allow_pickle=False, **arrays)
        Path(data_dir, "metadata.json").write_text(json.dumps(others))

    def load_metadata(self, data_dir: str) -> None:
        self.update(json.loads(Path(data_dir, "metadata.json").read_bytes()))
        with Path(data_dir, "metadata.npz").open("rb") as file:
            self.update(np.load(file))


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """TFDS would look for the data set in its public bucket."""


class _UncompressedWriter(ExampleWriter):
    """The default, Brotli, is slow and gains little on image features."""

    def write(self, path: os.PathLike[str], examples: Iterable[tuple[Any, bytes]]) -> None:
        writer = ArrayRecordWriter(os.fspath(path), "group_size:1,uncompressed")
        with contextlib.closing(writer):
            for _, record in examples:
                writer.write(record)


class SourceBuilder(tfds.core.ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Its config is named by a digest, so changed files never meet old data.

    Shard-based, because the generator-based builder imports TensorFlow for large splits.
    """

    SPLIT: ClassVar[str]
    FEATURES: ClassVar[dict[str, Any]]
    origin_of: Callable[[Sequence[Path], Path], Origin] = staticmethod(Origin.of)

    def __init__(
        self,
        *,
        source_dir: str | os.PathLike[str] = "",
        split: str = "train",
        source_version: str = "auto",
        origin: Origin | None = None,
        data_dir: Any = None,
        version: str | tfds.core.Version | None = None,
        config: str | None = None,
        file_format: Any = "array_record",
    ) -> None:
        """Names the data of `split` in `source_dir`, or of the files that `origin` lists.

        `source_version` chooses as `data.version` does. The other arguments are TFDS's, and an
        earlier `version` can only be read.
        """
        data_dir = data_root(data_dir)
        if getattr(file_format, "value", file_format) != "array_record":
            raise UserError(f"{self.name} has only the file_format array_record.")
        if not (origin or source_dir):
            absent = f"{data_dir} holds no {self.name}/{config}. " if config else ""
            raise UserError(f"{absent}Give source_dir, the folder with the downloaded files.")
        if not origin:
            paths = self.source_files(local_path(os.fspath(source_dir)), split, source_version)
            origin = self.origin_of(paths, working_folder(data_dir))
        if config not in (None, origin.digest):
            raise UserError(f"The files in {source_dir} give {origin.digest}, not {config}.")
        self.origin, version = origin, str(version or self.VERSION)
        place, local = Path(self.name, origin.digest, version), working_folder(data_dir)
        self._folder = local / place.parent
        self._in_bucket = data_dir / place if in_bucket(data_dir) else None
        if not (local / place / _LAST_FILE).exists() and self._is_uploaded():
            copy_files(self._in_bucket, local / place, _LAST_FILE)
        named = tfds.core.BuilderConfig(name=origin.digest)
        with self._reading():
            super().__init__(
                data_dir=local, config=named, version=version, file_format="array_record"
            )
        self._has_metadata = self.is_prepared()
        # TFDS unpickles a builder by calling it with these, as Grain's worker processes do.
        self._original_state = {"origin": origin, "data_dir": data_dir, "version": version}

    @classmethod
    def source_files(cls, folder: Path, split: str, source_version: str) -> list[Path]:
        """Returns the files of that split in a source folder."""
        raise NotImplementedError

    @classmethod
    def is_stored(cls, origin: Origin, data_dir: Any, version: str = "") -> bool:
        """Tells whether `data_dir` itself holds that data, and copies nothing from a bucket."""
        place = Path(cls.name, origin.digest, version or str(cls.VERSION))
        return (data_dir / place / _LAST_FILE).exists()

    @property
    def metadata(self) -> dict[str, Any]:
        return self.info.metadata

    def is_prepared(self) -> bool:
        return (self.data_path / _LAST_FILE).exists()

    def download_and_prepare(self, **options: Any) -> None:
        """Is TFDS's name for `prepare`. Nothing is downloaded, so TFDS's options do not apply."""
        self.prepare()

    def prepare(self) -> None:
        """Converts the sources, unless that is done. An interruption leaves nothing in place."""
        if not self._has_metadata:
            with locked(self._folder):
                if self.is_prepared():  # by another, in the meantime
                    self.info.read_from_directory(self.data_dir)
                else:
                    self._build()
            self._has_metadata = True
        if self._in_bucket and not self._is_uploaded():
            copy_files(self.data_path, self._in_bucket, _LAST_FILE)

    def _build(self) -> None:
        for killed_build in self._folder.glob("incomplete.*"):
            shutil.rmtree(killed_build)
        # TFDS takes any folder for finished data, even an empty one.
        mode = tfds.GenerateMode.REUSE_CACHE_IF_EXISTS
        config = tfds.download.DownloadConfig(download_mode=mode, try_download_gcs=False)
        with contextlib.redirect_stdout(None):  # It prints that it downloads.
            super().download_and_prepare(download_config=config)

    def _is_uploaded(self) -> bool:
        return self._in_bucket is not None and (self._in_bucket / _LAST_FILE).exists()

    def record(self, index: int) -> dict[str, Any]:
        with self._reading():
            return self._records[index]

    @functools.cached_property
    def _records(self) -> Any:
        return self.as_data_source(self.SPLIT)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile) as error:
            raise UserError(
                f"The prepared data in {self._folder} cannot be read ({str(error)[:200]}). "
                "Delete that folder to have it prepared again."
            ) from error

    def _create_builder_config(self, builder_config: Any, version: Any) -> Any:
        """TFDS would warn of every config that is not declared beforehand."""
        return builder_config

    def _info(self) -> tfds.core.DatasetInfo:
        return _LocalInfo(
            builder=self,
            description=type(self).__doc__,
            features=tfds.features.FeaturesDict(self.FEATURES),
            metadata=ArrayMetadata(),
            disable_shuffling=True,
        )

    def _example_writer(self) -> ExampleWriter:
        return _UncompressedWriter(self.info.file_format)
