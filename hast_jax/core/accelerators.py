"""Stops a job that asked for accelerators and has none, before it holds a machine for nothing."""

import contextlib
import logging
from collections.abc import Iterator

import jax

from hast_jax.errors import UserError

_CUDA = (
    "Install the cuda extra, which needs NVIDIA's driver 580 or newer, or else the cuda12 extra."
)
_CURES = {
    "cuda": _CUDA,
    "gpu": _CUDA,
    "tpu": "Install the tpu extra on a TPU VM, and end any other program that uses the TPU.",
}


def require_requested() -> None:
    """Starts JAX's devices if JAX_PLATFORMS names an accelerator first, and fails without one.

    JAX alone is not enough: with `cuda,cpu` and no GPU in sight, it takes the CPU in silence.
    """
    platforms = jax.config.values["jax_platforms"] or "cpu"
    wanted = platforms.partition(",")[0]
    if wanted == "cpu":
        return
    cause = "this machine shows none"
    with _plugin_errors() as causes:
        try:
            if jax.default_backend() != "cpu":
                return
        except RuntimeError as error:
            cause = str(error).partition(" (set JAX_PLATFORMS")[0]
        except AssertionError:  # JAX has skipped every platform that was named.
            pass
    cause = " ".join((causes[0] if causes else cause).split())[:200].rstrip(".")
    raise UserError(
        f"JAX_PLATFORMS={platforms} asks for {wanted}, but JAX has no such device ({cause}). "
        + _CURES.get(wanted, "Install JAX's plugin for it, or unset JAX_PLATFORMS.")
    )


@contextlib.contextmanager
def _plugin_errors() -> Iterator[list[str]]:
    """Collects why plugins failed to start, such as an old driver. JAX would log tracebacks."""
    causes: list[str] = []

    def collect(record: logging.LogRecord) -> bool:
        if record.exc_info:
            causes.append(str(record.exc_info[1]))
        return not record.exc_info

    logger = logging.getLogger("jax._src.xla_bridge")
    logger.addFilter(collect)
    try:
        yield causes
    finally:
        logger.removeFilter(collect)
