"""Devices and hosts are fixed when JAX starts, so each side runs in processes of its own."""

import chex
import jax
import numpy as np
import pytest

from hast_jax.core import parallel
from hast_jax.core.keys import flatten
from hast_jax.data import loader as loading
from hast_jax.evaluation.predictor import Predictor
from hast_jax.training.steps import mean_gradients
from tests.command_line import free_address, start
from tests.samples import Sample, objective_of

# Short dialogs for the first host and long ones for the second, whose last device gets one.
DIALOGS = [3, 7, 3, 7, 0, 4, 8]


class TightClasses(loading.SizeClasses):
    def __init__(self, sample):
        super().__init__([jax.tree.map(lambda size: size // 3, sample[0])])


def gradients(sample, model, params, objective, parts=1):
    parts *= parallel.device_count()
    loader = loading.Loader(sample.split, 8, parts, model.layout(training=True, rollouts=True))
    step = parallel.MappedUpdate(
        lambda params, key, batch: mean_gradients(
            model, params, batch, jax.random.key(key), objective
        )
    )
    own_class = loader._load(np.array(DIALOGS)).size_class
    gradients, means = jax.device_get(step(params, np.uint32(0), loader.batch(DIALOGS)))
    return {"gradients": gradients, "means": means}, own_class


def compute(source_dir):
    loading.SizeClasses = TightClasses
    sample = Sample(source_dir)
    model, two_stages = sample.model(), sample.model("synergistic")
    params = sample.params(model)
    results = {"devices": jax.device_count()}
    results["scores"] = Predictor(model, sample.split, 6).scores(params)[0]
    results["supervised"], results["class"] = gradients(sample, model, params, objective_of())
    results["hast"], _ = gradients(sample, model, params, objective_of(hast=sample.settings.hast))
    # The slope of MFB's square root near zero magnifies float32's rounding to 1e-4.
    params = jax.tree.map(np.float64, sample.params(two_stages))
    with jax.enable_x64():
        results["joint"], _ = gradients(sample, two_stages, params, objective_of(rerank=True))
    return flatten(results)


def test_two_hosts_of_two_devices_give_one_devices_results(source_dir, sample, tmp_path):
    def process(name, devices, *place):
        settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        return start(source_dir, tmp_path / name, *place, module="tests.host_process", **settings)

    address = free_address()
    for side in [process("alone", 1), *(process(str(n), 2, address, n) for n in range(2))]:
        _, messages = side.communicate(timeout=900)
        assert side.returncode == 0, messages
    alone, first, second = (dict(np.load(tmp_path / f"{name}.npz")) for name in ("alone", 0, 1))
    assert [side.pop("devices") for side in (alone, first, second)] == [1, 4, 4]
    _, *classes = (side.pop("class") for side in (alone, first, second))
    assert classes[0] < classes[1], "one host's batch must need a larger size class"
    assert alone["hast.means.loss"] != alone["supervised.means.loss"]
    chex.assert_trees_all_equal(first, second)
    chex.assert_trees_all_close(first, alone, rtol=0, atol=1e-5)


@pytest.mark.parametrize("layout", ["tree", "dense"])
def test_accumulated_parts_in_either_layout_give_the_whole_batchs_gradient(sample, layout):
    model = sample.model("hciae_hast")
    params, objective = sample.params(model), objective_of(hast=sample.settings.hast)
    in_layout = sample.model("hciae_hast", sentence_layout=layout)
    whole, _ = gradients(sample, model, params, objective)
    chex.assert_trees_all_close(
        gradients(sample, in_layout, params, objective, 3)[0], whole, atol=1e-5
    )
