import gc
import os
import shutil
import signal
import sys
from pathlib import Path

import hypothesis
import jax
import pytest

from hast_jax.main import main
from tests import samples
from tests.command_line import CommandLine, training

hypothesis.settings.register_profile("quick", max_examples=50, deadline=None, derandomize=True)
hypothesis.settings.load_profile("quick")
# Accelerators round products to fewer bits by default, which no reference would match.
jax.config.update("jax_default_matmul_precision", "float32")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory, pytestconfig):
    """Keeps the tests out of the user's prepared data and caches."""
    # Most of the tests' time is compiling, so all workers and later runs share what is compiled.
    compiled = str(pytestconfig.cache.mkdir("compiled"))
    jax.config.update("jax_compilation_cache_dir", compiled)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", compiled)
        patch.setenv("TFDS_DATA_DIR", str(tmp_path_factory.mktemp("prepared")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_as_in_a_terminal():
    """A shell starts a background job with SIGINT ignored, which its children would inherit."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="module", autouse=True)
def forget_compiled_programs():
    """Each program maps memory, and Linux aborts a process that has 65,530 maps."""
    yield
    jax.clear_caches()
    gc.collect()


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    """Loading a config file adds its folder, where a later test would find that file by name."""
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(scope="session")
def source_dir(tmp_path_factory):
    """Train and val files that no test changes."""
    return samples.write_source(tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="session")
def sample(source_dir, private_caches):
    return samples.Sample(source_dir)


@pytest.fixture(scope="session")
def real_data():
    beside_checkout = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("HAST_JAX_REAL_DATA", beside_checkout))
    if not (folder / "visdial_official").is_dir():
        pytest.skip("HAST_JAX_REAL_DATA names no folder of real samples; see docs/development.md")
    return folder


@pytest.fixture
def cli(capsys):
    return CommandLine(capsys)


@pytest.fixture(scope="session")
def finished_run(source_dir, tmp_path_factory, private_caches):
    """A run that no test changes."""
    workdir = tmp_path_factory.mktemp("finished")
    assert main([str(argument) for argument in training(workdir, source_dir)]) == 0
    return workdir


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "a copy")


@pytest.fixture
def source_copy(source_dir, tmp_path):
    return shutil.copytree(source_dir, tmp_path / "my data")
