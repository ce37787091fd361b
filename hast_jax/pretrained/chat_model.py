"""The files of a published chat model, of the Llama or Idefics3 family."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from hast_jax.core.files import read_json
from hast_jax.errors import MissingFileError, UserError
from hast_jax.pretrained.hub import first_of
from hast_jax.pretrained.published import TOKENIZER, Published
from hast_jax.pretrained.weights import CONFIG, TENSORS, Weights

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
IMAGE_TOKENS = "idefics3"  # A feature file that holds a model's image tokens has this backbone.
TOKENIZER_CONFIG, PROCESSOR = "tokenizer_config.json", "preprocessor_config.json"
_TEMPLATES = "chat_template.jinja", "chat_template.json"
_INDEX = f"{TENSORS}.index.json"


class ChatModel(Published):
    needed = CONFIG, TOKENIZER, TOKENIZER_CONFIG, PROCESSOR, TENSORS
    alternatives = *_TEMPLATES, TENSORS, _INDEX

    def require_known_family(self) -> None:
        match self.config:
            case {"model_type": "llama"}:
                return
            case {"model_type": "idefics3", "text_config": dict(text)}:
                if text.get("model_type", "llama") == "llama":
                    return
        raise UserError(
            f"{self.folder / CONFIG} describes no model of the type idefics3 or llama, "
            f"which {self.option} needs."
        )

    def files(self, find: Callable[[str], Path], with_weights: bool = True) -> list[Path]:
        with self.consistent():
            names = TOKENIZER, TOKENIZER_CONFIG, *[PROCESSOR] * self.sees
            paths = [*map(find, names), self._template_file(find)]
            return list(dict.fromkeys(paths + (self._tensor_files(find) if with_weights else [])))

    @property
    def sees(self) -> bool:
        return self.config["model_type"] == "idefics3"

    @property
    def text_config(self) -> dict[str, Any]:
        return self.config["text_config"] if self.sees else self.config

    @property
    def text_prefix(self) -> str:
        """Returns what the names of the text model's tensors start with."""
        return "model.text_model" if self.sees else "model"

    def weights(self) -> Weights:
        names = [path.name for path in self._tensor_files(self.file) if path.name != _INDEX]
        return Weights(self.folder, self.option, files=names, widen=False)

    def template(self) -> str:
        path = self._template_file(self.file)
        is_json = path.suffix == ".json"
        return read_json(path)["chat_template"] if is_json else path.read_text("utf-8")

    @contextlib.contextmanager
    def consistent(self) -> Iterator[None]:
        """Names the folder if its files lack a key, or hold a value of the wrong kind."""
        try:
            yield
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise UserError(
                f"The files in {self.folder} do not describe one model ({error!r:.100})."
            ) from error

    def _template_file(self, find: Callable[[str], Path]) -> Path:
        if isinstance(read_json(path := find(TOKENIZER_CONFIG)).get("chat_template"), str):
            return path
        try:
            return first_of(self.folder, find, *_TEMPLATES)
        except MissingFileError as error:
            raise UserError(
                f"{self.folder} has no chat template. Choose a model that was tuned to chat, whose "
                "name often ends in Instruct."
            ) from error

    def _tensor_files(self, find: Callable[[str], Path]) -> list[Path]:
        """A large model is published in several files, which an index lists."""
        found = first_of(self.folder, find, TENSORS, _INDEX)
        parts = read_json(found)["weight_map"].values() if found.name == _INDEX else ()
        return [found, *map(find, sorted({Path(own).name for own in parts}))]
