"""The processes of one run. With a single process, each function here does nothing."""

import contextlib
import ipaddress
import os
import socket
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils

from hast_jax.core import accelerators
from hast_jax.errors import UserError

# Hosts agree on this many steps at once, since each exchange waits for the devices.
STEPS_PER_AGREEMENT = 8


def join(coordinator: str = "", processes: int | None = None, index: int | None = None) -> None:
    """Joins the other hosts: those that JAX finds on a TPU pod or in Slurm, or as named."""
    # That service would swallow SIGTERM, also where no loop is there to act on it.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        if coordinator:
            jax.distributed.initialize(
                coordinator,
                processes,
                index,
                cluster_detection_method="deactivate",
                coordinator_bind_address=_bind_address(coordinator),
            )
        else:
            jax.distributed.initialize()
    except ValueError as error:
        raise UserError(
            f"Cannot join the other hosts ({error}). Outside TPU pods and Slurm, give "
            "--coordinator, --num_processes and --process_id."
        ) from error
    accelerators.require_requested()
    if count() > 1 and jax.default_backend() == "gpu":
        # The processes share out the tuning of GPU kernels, so one that compiles waits for ever
        # for one that found the step in its cache. Only the first process writes that cache.
        jax.config.update("jax_enable_compilation_cache", False)
    wait_for_all()  # The first exchange has a short timeout, so make it while all are here.


def _bind_address(coordinator: str) -> str:
    """Returns where the first process listens, so that the others reach it as `coordinator`."""
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise UserError(f"--coordinator must be HOST:PORT, not {coordinator}.")
    if chosen := os.environ.get("JAX_COORDINATOR_BIND_ADDRESS"):
        return chosen
    # On its own machine a name often resolves to 127.0.1.1, which no other host can reach.
    return coordinator if host.lower() == "localhost" or _is_own_ip(host) else f"[::]:{port}"


def _is_own_ip(host: str) -> bool:
    """Tells whether this is an IP address of this machine. A cloud VM's public address is not."""
    try:
        address = ipaddress.ip_address(host.strip("[]"))
        if not address.is_loopback:
            with socket.socket(
                socket.AF_INET6 if address.version == 6 else socket.AF_INET
            ) as probe:
                probe.bind((str(address), 0))
    except OSError, ValueError:
        return False
    return True


def count() -> int:
    return jax.process_count()


def index() -> int:
    return jax.process_index()


def is_lead() -> bool:
    """Tells whether this is the one host that writes."""
    return index() == 0


def gather[Tree](tree: Tree) -> Tree:
    """Returns every host's arrays, joined along their first axis."""
    tree = jax.device_get(tree)
    return multihost_utils.process_allgather(tree, tiled=True) if count() > 1 else tree


def highest(values: list[int]) -> list[int]:
    """Returns each value's maximum over the hosts."""
    return gather(np.array([values], np.int32)).max(axis=0).tolist()


def wait_for_all() -> None:
    highest([0])


@contextlib.contextmanager
def lead_first() -> Iterator[None]:
    """The other hosts run the block after the lead, and so find what it wrote."""
    if not is_lead():
        wait_for_all()
    yield
    if is_lead():
        wait_for_all()
