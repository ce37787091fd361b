"""Published weights, read from safetensors and laid out as Flax has them."""

import functools
import hashlib
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  It gives NumPy bfloat16, in which many models are published.
import numpy as np
import safetensors

from hast_jax.core.files import cut_off, read_json
from hast_jax.errors import UserError

Params = dict[str, Any]

TENSORS, CONFIG = "model.safetensors", "config.json"


class Weights:
    """A folder laid out as the publisher's repository. Tensors are read when asked for."""

    def __init__(self, folder: Path, option: str, suspects: str = "") -> None:
        """Messages name the flag or key `option`, or other `suspects` if the model is wrong."""
        self.path, self._suspects = folder / TENSORS, suspects or option
        if not self.path.is_file():
            raise UserError(f"{self.path} does not exist. Give {option} the folder that holds it.")
        try:
            self._tensors = safetensors.safe_open(self.path, "numpy")
        except safetensors.SafetensorError as error:
            raise cut_off(self.path, error) from error

    @functools.cached_property
    def digest(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]

    def __contains__(self, name: str) -> bool:
        return name in self._tensors.keys()  # noqa: SIM118  The file is no mapping.

    def config(self) -> Any:
        return read_json(self.path.with_name(CONFIG))

    def shape(self, name: str) -> list[int]:
        if name not in self:
            raise self.unsuitable(f"it has no {name}")
        return self._tensors.get_slice(name).get_shape()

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
        # Google's own BERT models keep TensorFlow's names.
        scale, bias = ("gamma", "beta") if f"{name}.gamma" in self else ("weight", "bias")
        return {"scale": self.tensor(f"{name}.{scale}"), "bias": self.tensor(f"{name}.{bias}")}

    def unsuitable(self, reason: str) -> UserError:
        return UserError(f"{self.path} does not suit this model: {reason}. Check {self._suspects}.")
