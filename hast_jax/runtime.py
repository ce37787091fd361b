"""Settings of the whole process, which the command line makes and a library must not."""

import ctypes
import logging
import os
import platform
from pathlib import Path

import jax

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h


def configure() -> None:
    # TFDS and Orbax warn through absl of things that are in order here.
    logging.getLogger("absl").setLevel(logging.ERROR)
    _keep_freed_memory()
    if not jax.config.jax_compilation_cache_dir:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        jax.config.update("jax_compilation_cache_dir", str(caches / "hast_jax" / "compiled"))


def _keep_freed_memory() -> None:
    """On a CPU, XLA allocates a step's gigabytes anew each time, and would fault each page in."""
    if platform.libc_ver()[0] == "glibc" and not os.environ.get("NOMALLOPT"):
        libc = ctypes.CDLL(None)
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            libc.mallopt(option, value)
