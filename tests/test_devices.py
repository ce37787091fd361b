"""The number of devices is fixed when JAX starts, so each side runs in a process of its own."""

import dataclasses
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


def compute(source_dir):
    sample = Sample(source_dir)
    model, devices = sample.model("hacan_synergistic"), parallel.device_count()
    params = sample.params(model)
    # Five dialogs of unequal length over four devices: 2, 2, 1 and none.
    batch = Loader(sample.split, 8, devices, model.layout(training=True)).batch(range(5))
    hast = dataclasses.replace(sample.settings.hast, top_k=2)

    def both_phases(params, key, batch):
        phases = {"supervised": Objective(), "hast": Objective(rerank=True, hast=hast)}
        results = {name: mean_gradients(model, params, batch, key, phases[name]) for name in phases}
        return {name: {"gradients": g, "means": means} for name, (g, means) in results.items()}

    results = parallel.map_update(both_phases)(params, jax.random.key(0), batch)
    scores = Predictor(model, sample.split, 6).scores(params)
    return {**flatten(results), "scores": np.stack(scores), "devices": devices}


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
