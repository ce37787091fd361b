"""Pretrained weights, from huggingface.co or a folder."""

import hashlib
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors

from hast_jax.core.files import cut_off, read_json
from hast_jax.errors import UserError

Params = dict[str, Any]

_TENSORS, _CONFIG = "model.safetensors", "config.json"


class Weights:
    """A folder laid out as the publisher's repository. Tensors are read when asked for."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / _TENSORS
        if not self.path.is_file():
            raise UserError(f"{self.path} does not exist. Give --weights the folder that holds it.")
        try:
            self._tensors = safetensors.safe_open(self.path, "numpy")
        except safetensors.SafetensorError as error:
            raise cut_off(self.path, error) from error
        with self.path.open("rb") as file:
            self.digest = hashlib.file_digest(file, "sha256").hexdigest()[:16]

    @classmethod
    def download(cls, repository: str, revision: str) -> Weights:
        try:
            for name in (_CONFIG, _TENSORS):
                path = huggingface_hub.hf_hub_download(repository, name, revision=revision)
        except Exception as error:  # The hub passes on whatever its HTTP client raises.
            raise UserError(
                f"Cannot download {repository} from huggingface.co ({type(error).__name__}). "
                f"Put its {_TENSORS} and {_CONFIG} in a folder, and name that with --weights."
            ) from error
        return cls(Path(path).parent)

    def config(self) -> Any:
        return read_json(self.path.with_name(_CONFIG))

    def shape(self, name: str) -> list[int]:
        try:
            return self._tensors.get_slice(name).get_shape()
        except safetensors.SafetensorError as error:
            raise self.unsuitable(f"it has no {name}") from error

    def tensor(self, name: str) -> np.ndarray:
        self.shape(name)
        return self._tensors.get_tensor(name).astype(np.float32, copy=False)

    def dense(self, name: str) -> Params:
        """Returns a linear layer, or a convolution over its whole input, as nn.Dense's params."""
        layer = self.convolution(name)
        return layer | {"kernel": layer["kernel"].reshape(-1, len(layer["bias"]))}

    def convolution(self, name: str) -> Params:
        """PyTorch's axes are out, in, rows, columns. Flax's are rows, columns, in, out."""
        kernel = np.moveaxis(self.tensor(f"{name}.weight"), (0, 1), (-1, -2))
        return {"kernel": kernel, "bias": self.tensor(f"{name}.bias")}

    def layer_norm(self, name: str) -> Params:
        return {"scale": self.tensor(f"{name}.weight"), "bias": self.tensor(f"{name}.bias")}

    def unsuitable(self, reason: str) -> UserError:
        return UserError(
            f"{self.path} does not suit this backbone: {reason}. Check --backbone and --weights."
        )
