"""The number of devices is fixed when JAX starts, so each side runs in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import chex
import jax
import numpy as np

from hast_jax.data.loader import Loader
from hast_jax.evaluation.predictor import Predictor
from hast_jax.settings import flatten
from hast_jax.training import parallel
from hast_jax.training.objectives import Objective
from hast_jax.training.steps import mean_gradients
from tests.samples import Sample


def gradients(sample, model, params, objective):
    # Five dialogs of unequal length over four devices: 2, 2, 1 and none.
    loader = Loader(
        sample.split, 8, parallel.device_count(), model.layout(training=True, hast=True)
    )
    step = parallel.map_update(
        lambda params, key, batch: mean_gradients(model, params, batch, key, objective)
    )
    gradients, means = jax.device_get(step(params, jax.random.key(0), loader.batch(range(5))))
    return {"gradients": gradients, "means": means}


def compute(source_dir):
    sample = Sample(source_dir)
    model, two_stages = sample.model(), sample.model("synergistic")
    params = sample.params(model)
    results = {
        "devices": parallel.device_count(),
        "scores": Predictor(model, sample.split, 6).scores(params)[0],
        "supervised": gradients(sample, model, params, Objective()),
        "hast": gradients(sample, model, params, Objective(hast=sample.settings.hast)),
    }
    # The slope of MFB's square root near zero magnifies float32's rounding to 1e-4.
    params = jax.tree.map(np.float64, sample.params(two_stages))
    with jax.enable_x64():
        results["joint"] = gradients(sample, two_stages, params, Objective(rerank=True))
    return flatten(results)


def test_four_devices_give_one_devices_loss_gradients_and_scores(source_dir, sample, tmp_path):
    def start(devices):
        command = [sys.executable, "-m", __name__, source_dir, tmp_path / f"{devices}.npz"]
        settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        return subprocess.Popen(command, env=os.environ | settings, cwd=Path(__file__).parents[1])

    assert [process.wait() for process in [start(1), start(4)]] == [0, 0]
    one, four = (dict(np.load(tmp_path / f"{devices}.npz")) for devices in (1, 4))
    assert (one.pop("devices"), four.pop("devices")) == (1, 4)
    assert one["hast.means.loss"] != one["supervised.means.loss"]
    chex.assert_trees_all_close(four, one, rtol=0, atol=1e-5)


if __name__ == "__main__":
    np.savez(sys.argv[2], **compute(Path(sys.argv[1])))
