"""The published text model that a run starts from, and of which the run keeps a copy."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Self

from hast_jax.core.files import in_bucket, read_json, require_file, write_json
from hast_jax.core.storage import cache_folder, copy_file
from hast_jax.errors import UserError
from hast_jax.pretrained.hub import ModelSource
from hast_jax.pretrained.weights import CONFIG, TENSORS, Weights

TOKENIZER = "tokenizer.json"
FILES = (CONFIG, TOKENIZER, TENSORS)
# Whether the family's positions start after the id of its padding.
_FAMILIES = {"bert": False, "roberta": True, "xlm-roberta": True}


@dataclasses.dataclass(frozen=True)
class Published:
    """A local folder with the files of a BERT or RoBERTa model."""

    needed: ClassVar[tuple[str, ...]] = FILES
    alternatives: ClassVar[tuple[str, ...]] = ()  # A model has only some of these files.
    folder: Path
    option: str = "model.pretrained"  # Messages say that this key or flag names the model.

    @classmethod
    def find(cls, name: str, with_weights: bool = True, option: str = option) -> Self:
        """Takes a folder, or a Hugging Face name that may end in `@revision`."""
        source = ModelSource(name, cls.needed, option)
        published = cls(source.folder, option)
        published.require_known_family()  # An unsuitable model costs no long download.
        published.files(source.file, with_weights)
        return published

    @classmethod
    def kept_in(cls, folder: Any, digest: str) -> Self:
        """Opens the copy that `keep_in` made, which may lie in a bucket."""
        local = cache_folder() / "pretrained" / digest if in_bucket(folder) else Path(folder)

        def find(name: str) -> Path:
            if not (local / name).exists():
                require_file(folder / name)
                copy_file(folder / name, local / name)
            return local / name

        published = cls(find(CONFIG).parent)
        published.files(find)
        if published.digest != digest:
            raise UserError(f"The model in {local} is damaged, or not the run's. Copy it again.")
        return published

    def keep_in(self, folder: Any) -> None:
        write_json(folder / CONFIG, self._without_path())
        paths = self.files(self.file)
        for path in paths:
            copy_file(path, folder / path.name)
        # An earlier attempt's model may have left a file that would be read in place of ours.
        for name in set(self.alternatives) - {path.name for path in paths}:
            (folder / name).unlink(missing_ok=True)

    def files(self, find: Callable[[str], Path], with_weights: bool = True) -> list[Path]:
        """Returns the model's files besides its config. `find` puts one in the folder."""
        return list(map(find, [TOKENIZER, *[TENSORS] * with_weights]))

    def file(self, name: str) -> Path:
        require_file(self.folder / name)
        return self.folder / name

    def _without_path(self) -> dict[str, Any]:
        """Returns the config without the folder that `transformers` notes when it saves a model."""
        return {key: value for key, value in self.config.items() if key != "_name_or_path"}

    def require_known_family(self) -> None:
        family = self.config.get("model_type") if isinstance(self.config, dict) else None
        if not isinstance(family, str) or family not in _FAMILIES:
            raise UserError(
                f"{self.folder / CONFIG} has the model_type {family}, but {self.option} must be "
                f"of the type {', '.join(_FAMILIES)}."
            )

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        return read_json(self.folder / CONFIG)

    def size(self, name: str) -> int:
        """Returns a whole number from the config."""
        if type(value := self.config.get(name)) is not int or value < 1:
            raise UserError(f"{self.folder / CONFIG} must give {name} as a positive number.")
        return value

    @property
    def first_position(self) -> int:
        return self.config.get("pad_token_id", 1) + 1 if _FAMILIES[self.config["model_type"]] else 0

    @property
    def positions(self) -> int:
        """Returns the length of the longest text that the model can read."""
        return self.size("max_position_embeddings") - self.first_position

    def weights(self) -> Weights:
        return Weights(self.folder, self.option)

    @functools.cached_property
    def weights_digest(self) -> str:
        return self.weights().digest

    @functools.cached_property
    def digest(self) -> str:
        described = json.dumps([self._without_path(), self.weights_digest]).encode()
        others = (path.read_bytes() for path in self.files(self.file, with_weights=False))
        return hashlib.sha256(b"".join([described, *others])).hexdigest()[:16]
