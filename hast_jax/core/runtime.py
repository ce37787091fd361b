"""Settings of the whole process, which the command line makes and a library must not."""

import logging
import os
import sys
from importlib.util import find_spec
from pathlib import Path

_HUGE_PAGE_MODE = Path("/sys/kernel/mm/transparent_hugepage/enabled")
_CUDA_PLUGINS = ("jax_cuda13_plugin", "jax_cuda12_plugin")
_TRITON_FLAG = "xla_gpu_enable_triton_gemm"


def ask_for_huge_pages() -> bool:
    """Has glibc give huge pages to processes started from now on. Returns whether that is news.

    On a CPU, XLA maps a step's gigabytes anew each time. Faulting them in 4 kB at a time takes
    over a third of the step.
    """
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    on_request = _HUGE_PAGE_MODE.exists() and "[madvise]" in _HUGE_PAGE_MODE.read_text()
    if "hugetlb" in tunables or not on_request:
        return False
    os.environ["GLIBC_TUNABLES"] = ":".join(filter(None, [tunables, "glibc.malloc.hugetlb=1"]))
    return True


def restart_with_huge_pages() -> None:
    """glibc reads its setting only at start. A host, such as a debugger, is never restarted."""
    launcher = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    alone = launcher == ["-m", "hast_jax.main"] or [Path(p).name for p in launcher] == ["hast-jax"]
    if alone and ask_for_huge_pages():
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def reserve_standard_output() -> None:
    """Sends what native code prints to standard error. Gloo announces each connection."""
    sys.stdout = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)


def leave_products_to_cublas() -> None:
    """Spares a GPU minutes of compiling, unless the user has set the flag.

    XLA would build and time many Triton kernels for each shape of product, and wide steps have
    many shapes. It takes the environment, since `pmap` has no `compiler_options`.
    """
    flags = os.environ.get("XLA_FLAGS", "").strip()
    names_a_file = flags and not flags.startswith("-")
    if any(map(find_spec, _CUDA_PLUGINS)) and _TRITON_FLAG not in flags and not names_a_file:
        os.environ["XLA_FLAGS"] = f"{flags} --{_TRITON_FLAG}=false".lstrip()


def configure() -> None:
    """Quiet libraries, and steps that compile sooner and are kept between runs."""
    leave_products_to_cublas()
    from jax import config  # Not at the top: the restart must come before this slow import.

    from hast_jax.core.storage import cache_folder

    # TFDS and Orbax warn through absl of things that are in order here.
    logging.getLogger("absl").setLevel(logging.ERROR)
    # After a failed save, Orbax leaves a traceback there for each array.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    # gcsfs logs a traceback before it raises, and Google's login warns that this is no VM.
    for name in ("gcsfs", "google.auth"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    if not config.values["jax_compilation_cache_dir"]:
        config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
