"""Opens a published model of the Llama or Idefics3 family."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np

from hast_jax.core.files import read_json
from hast_jax.errors import UserError
from hast_jax.models.language.image_tokens import ImageTokens
from hast_jax.models.layers.arithmetic import Arithmetic
from hast_jax.models.transformer.llama import Llama, load_llama
from hast_jax.pretrained.chat_format import TOKENIZER_CONFIG, ChatFormat
from hast_jax.pretrained.hub import ModelSource
from hast_jax.pretrained.published import TOKENIZER
from hast_jax.pretrained.weights import CONFIG, TENSORS, Params, Weights

_OPTION = "--model"
_PROCESSOR = "preprocessor_config.json"
_FILES = CONFIG, TOKENIZER, TOKENIZER_CONFIG, _PROCESSOR, TENSORS
_MOST_POSITIONS = 2048  # Every step of a chat attends over a cache of this length.


@dataclasses.dataclass(frozen=True, kw_only=True)
class LanguageModel:
    """The layers' weights keep their published precision, and are widened as they are used."""

    format: ChatFormat
    network: Llama
    params: Params  # Those of the network, and under "output" the table that gives the logits.
    embeddings: np.ndarray
    positions: int
    image_tokens: ImageTokens | None

    @classmethod
    def open(cls, name: str) -> LanguageModel:
        source = ModelSource(name, _FILES, _OPTION)
        config = read_json(source.folder / CONFIG)
        match config:
            case {"model_type": "llama"}:
                text, prefix = config, "model"
            case {"model_type": "idefics3", "text_config": dict(text)} if (
                text.get("model_type", "llama") == "llama"
            ):
                prefix = "model.text_model"
            case _:
                raise UserError(
                    f"{source.folder / CONFIG} describes no model of the type idefics3 or llama, "
                    f"which {_OPTION} needs."
                )
        try:
            return cls._of(source, config, text, prefix)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise UserError(
                f"The files in {source.folder} do not describe one model ({error!r:.100})."
            ) from error

    @classmethod
    def _of(cls, source: ModelSource, config: Any, text: Any, prefix: str) -> LanguageModel:
        sees, arithmetic = config is not text, Arithmetic.of("auto", "auto")
        chat_format = ChatFormat(source, sees)
        processor = read_json(source.file(_PROCESSOR)) if sees else None
        weights = Weights(source.folder, _OPTION, files=_tensor_files(source), widen=False)
        network, params = load_llama(weights, prefix, text, arithmetic)
        embeddings = weights.tensor(f"{prefix}.embed_tokens.weight")
        tied = config.get("tie_word_embeddings") and "lm_head.weight" not in weights
        output = embeddings if tied else weights.tensor("lm_head.weight")
        params = jax.device_put(params | {"output": output.astype(np.float32)})
        return cls(
            format=chat_format,
            network=network,
            params=params,
            embeddings=embeddings,
            positions=min(text.get("max_position_embeddings", _MOST_POSITIONS), _MOST_POSITIONS),
            image_tokens=ImageTokens(weights, config, processor, arithmetic) if sees else None,
        )


def _tensor_files(source: ModelSource) -> list[str]:
    """A large model is published in several files, which an index lists."""
    found = source.first_of(TENSORS, f"{TENSORS}.index.json")
    if found.name == TENSORS:
        return [TENSORS]
    names = sorted({Path(own).name for own in read_json(found)["weight_map"].values()})
    return [source.file(name).name for name in names]
