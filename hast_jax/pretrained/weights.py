"""Published weights, read from safetensors and laid out as Flax has them."""

import functools
import hashlib
from collections.abc import Sequence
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

    def __init__(
        self,
        folder: Path,
        option: str,
        suspects: str = "",
        files: Sequence[str] = (TENSORS,),
        widen: bool = True,
    ) -> None:
        """Messages name the flag or key `option`, or other `suspects` if the model is wrong.

        With `widen`, tensors come in float32 however they are stored.
        """
        self._paths = [folder / name for name in files]
        self.path, self._suspects, self._widen = self._paths[0], suspects or option, widen
        self._file_of: dict[str, Any] = {}
        for path in self._paths:
            if not path.is_file():
                raise UserError(f"{path} does not exist. Give {option} the folder that holds it.")
            try:
                file = safetensors.safe_open(path, "numpy")
            except safetensors.SafetensorError as error:
                raise cut_off(path, error) from error
            self._file_of |= dict.fromkeys(file.keys(), file)

    @functools.cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for path in self._paths:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest()[:16]

    def __contains__(self, name: str) -> bool:
        return name in self._file_of

    def config(self) -> Any:
        return read_json(self.path.with_name(CONFIG))

    def shape(self, name: str) -> list[int]:
        if name not in self:
            raise self.unsuitable(f"it has no {name}")
        return self._file_of[name].get_slice(name).get_shape()

    def tensor(self, name: str) -> np.ndarray:
        self.shape(name)
        stored = self._file_of[name].get_tensor(name)
        return stored.astype(np.float32, copy=False) if self._widen else stored

    def dense(self, name: str, bias: bool = True) -> Params:
        """Returns a linear layer, or a convolution over its whole input, as nn.Dense's params."""
        layer = self.convolution(name, bias)
        return layer | {"kernel": layer["kernel"].reshape(-1, layer["kernel"].shape[-1])}

    def convolution(self, name: str, bias: bool = True) -> Params:
        """PyTorch's axes are out, in, rows, columns. Flax's are rows, columns, in, out."""
        kernel = np.moveaxis(self.tensor(f"{name}.weight"), (0, 1), (-1, -2))
        return {"kernel": kernel} | ({"bias": self.tensor(f"{name}.bias")} if bias else {})

    def layer_norm(self, name: str, bias: bool = True) -> Params:
        # Google's own BERT models keep TensorFlow's names.
        scale, shift = ("gamma", "beta") if f"{name}.gamma" in self else ("weight", "bias")
        parts = {"scale": scale} | ({"bias": shift} if bias else {})
        return {part: self.tensor(f"{name}.{own}") for part, own in parts.items()}

    def unsuitable(self, reason: str) -> UserError:
        return UserError(f"{self.path} does not suit this model: {reason}. Check {self._suspects}.")
