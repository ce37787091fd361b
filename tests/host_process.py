"""`SOURCE OUTPUT [ADDRESS INDEX]`: one side of `test_devices`. It joins before any JAX call."""

import importlib
import sys
from pathlib import Path

import numpy as np

from hast_jax.core import hosts

if sys.argv[3:]:
    hosts.join(sys.argv[3], 2, int(sys.argv[4]))
np.savez(
    sys.argv[2], **importlib.import_module("tests.core.test_devices").compute(Path(sys.argv[1]))
)
