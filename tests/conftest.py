import os
from pathlib import Path

import hypothesis
import jax
import pytest

from tests import samples

hypothesis.settings.register_profile("quick", max_examples=50, deadline=None, derandomize=True)
hypothesis.settings.load_profile("quick")
# Accelerators round products to fewer bits by default, which no reference would match.
jax.config.update("jax_default_matmul_precision", "highest")


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    """Keeps the tests out of the user's prepared data and compiled steps."""
    compiled = str(tmp_path_factory.mktemp("compiled"))
    jax.config.update("jax_compilation_cache_dir", compiled)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", compiled)
        patch.setenv("TFDS_DATA_DIR", str(tmp_path_factory.mktemp("prepared")))
        yield


@pytest.fixture(scope="session")
def source_dir(tmp_path_factory):
    """Train and val files that no test changes."""
    return samples.write_source(tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="session")
def sample(source_dir, private_caches):
    return samples.Sample(source_dir)


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("HAST_JAX_REAL_DATA", ""))
    if not (folder / "visdial_official").is_dir():
        pytest.skip("HAST_JAX_REAL_DATA names no folder of real samples; see docs/development.md")
    return folder
