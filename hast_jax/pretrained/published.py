"""The published text model that a run starts from, and of which the run keeps a copy."""

import dataclasses
import functools
import hashlib
import json
from pathlib import Path
from typing import Any

from hast_jax.core.files import in_bucket, read_json, require_file, write_json
from hast_jax.core.storage import cache_folder, copy_file
from hast_jax.errors import UserError
from hast_jax.pretrained.hub import ModelSource
from hast_jax.pretrained.weights import CONFIG, TENSORS, Weights

TOKENIZER = "tokenizer.json"
FILES = (CONFIG, TOKENIZER, TENSORS)
_KEY = "model.pretrained"
# Whether the family's positions start after the id of its padding.
_FAMILIES = {"bert": False, "roberta": True, "xlm-roberta": True}


@dataclasses.dataclass(frozen=True)
class Published:
    """A local folder with the files of a BERT or RoBERTa model."""

    folder: Path

    @classmethod
    def find(cls, name: str, with_weights: bool = True) -> Published:
        """Takes a folder, or a Hugging Face name that may end in `@revision`."""
        source = ModelSource(name, FILES, _KEY)
        published = cls(source.folder)
        published.require_known_family()  # An unsuitable model costs no long download.
        for file in FILES[1:] if with_weights else [TOKENIZER]:
            source.file(file)
        return published

    @classmethod
    def kept_in(cls, folder: Any, digest: str) -> Published:
        """Opens the copy that `keep_in` made, which may lie in a bucket."""
        local = cache_folder() / "pretrained" / digest if in_bucket(folder) else Path(folder)
        for name in FILES:
            if not (local / name).exists():
                require_file(folder / name)
                copy_file(folder / name, local / name)
        if (published := cls(local)).digest != digest:
            raise UserError(f"The model in {local} is damaged, or not the run's. Copy it again.")
        return published

    def keep_in(self, folder: Any) -> None:
        write_json(folder / CONFIG, self._without_path())
        for name in (TOKENIZER, TENSORS):
            copy_file(self.folder / name, folder / name)

    def _without_path(self) -> dict[str, Any]:
        """Returns the config without the folder that `transformers` notes when it saves a model."""
        return {key: value for key, value in self.config.items() if key != "_name_or_path"}

    def require_known_family(self) -> None:
        family = self.config.get("model_type") if isinstance(self.config, dict) else None
        if not isinstance(family, str) or family not in _FAMILIES:
            raise UserError(
                f"{self.folder / CONFIG} has the model_type {family}, but {_KEY} must be of "
                f"the type {', '.join(_FAMILIES)}."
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
        return Weights(self.folder, _KEY)

    @functools.cached_property
    def digest(self) -> str:
        described = json.dumps([self._without_path(), self.weights().digest]).encode()
        return hashlib.sha256(described + (self.folder / TOKENIZER).read_bytes()).hexdigest()[:16]
