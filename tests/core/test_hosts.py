"""What a process settles before its work: its accelerator, its address and its compile cache."""

import contextlib
import importlib.util
import os
import socket
import subprocess
import sys
from unittest import mock

import jax
import pytest

from hast_jax.core import hosts
from hast_jax.errors import UserError
from tests.command_line import free_address, start

without_accelerators = pytest.mark.skipif(
    any(map(importlib.util.find_spec, ("jax_plugins", "libtpu"))), reason="JAX has a real plugin"
)


def failure(tmp_path, *flags, **environment):
    process = start("--config", "demo", "--workdir", tmp_path / "run", *flags, **environment)
    output, messages = process.communicate(timeout=120)
    assert (process.returncode, output) == (1, "") and not (tmp_path / "run").exists()
    (line,) = messages.splitlines()
    return line


@without_accelerators
@pytest.mark.parametrize(
    ("platforms", "cure"),
    [("cuda,cpu", "cuda extra"), ("cuda", "cuda extra"), ("tpu,cpu", "tpu extra")],
)
def test_a_job_without_the_accelerator_that_it_asked_for_stops(tmp_path, platforms, cure):
    line = failure(tmp_path, JAX_PLATFORMS=platforms)
    assert line.startswith(f"error: JAX_PLATFORMS={platforms} asks for") and cure in line


@without_accelerators
def test_a_host_names_why_its_plugin_did_not_start(tmp_path):
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins" / "broken.py").write_text(
        "def initialize():\n    raise RuntimeError('The driver\\nis too old.')"
    )
    alone = "--coordinator", free_address(), "--num_processes", 1, "--process_id", 0
    line = failure(tmp_path, *alone, JAX_PLATFORMS="cuda,cpu", PYTHONPATH=str(tmp_path))
    assert "(The driver is too old)" in line


@pytest.fixture
def bind_address(monkeypatch):
    """Returns where the coordinator would listen, on a fake machine at 192.0.2.1."""

    def bind(address):
        if address[0] != "192.0.2.1":
            raise OSError("Cannot assign requested address")

    def bind_address(coordinator):
        with (
            mock.patch.object(
                socket, "socket", return_value=contextlib.nullcontext(mock.Mock(bind=bind))
            ),
            mock.patch.object(jax.distributed, "initialize") as initialize,
            mock.patch.object(jax.config, "update"),
        ):
            hosts.join(coordinator, 1, 0)
        return initialize.call_args.kwargs["coordinator_bind_address"]

    monkeypatch.delenv("JAX_COORDINATOR_BIND_ADDRESS", raising=False)
    return bind_address


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.1.1", "[::1]", "localhost", "192.0.2.1"])
def test_an_address_of_this_machine_is_the_only_one_that_is_opened(bind_address, host):
    assert bind_address(f"{host}:1234") == f"{host}:1234"


@pytest.mark.parametrize("host", ["node0", "198.51.100.7"])
def test_a_name_or_a_forwarded_address_is_open_to_other_hosts(bind_address, monkeypatch, host):
    assert bind_address(f"{host}:1234") == "[::]:1234"
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", "192.0.2.1:99")
    assert bind_address(f"{host}:1234") == "192.0.2.1:99"


@pytest.mark.parametrize("coordinator", ["node0", ":1234", "node0:http", "node0:70000"])
def test_a_coordinator_needs_a_host_and_a_port(bind_address, coordinator):
    with pytest.raises(UserError, match="must be HOST:PORT"):
        bind_address(coordinator)


COMPILING_HOST = """
import sys, jax
from hast_jax.core import hosts
jax.default_backend = lambda: sys.argv[1]
hosts.join(sys.argv[2], 2, int(sys.argv[3]))
jax.jit(lambda x: x + 1)(1)
"""


@pytest.mark.parametrize(("platform", "cached"), [("gpu", False), ("cpu", True)])
def test_gpu_hosts_all_compile_so_that_none_waits_for_another(tmp_path, platform, cached):
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    command = [sys.executable, "-c", COMPILING_HOST, platform, free_address()]
    sides = [subprocess.Popen([*command, index], env=environment) for index in "01"]
    assert [side.wait(timeout=120) for side in sides] == [0, 0]
    assert any(tmp_path.iterdir()) == cached
