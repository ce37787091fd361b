"""Compiles each recipe's steps for a GPU, which need not be there, and counts what they launch.

It needs JAX's CUDA plugin, but no driver:
`pip install --no-deps jax-cuda13-plugin jax-cuda13-pjrt`.
The steps have the papers' size, and their data and weights are random. Nothing runs.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

from benchmarks.program_counts import count_flop, count_launches
from hast_jax.commands.selfcheck import RECIPES
from hast_jax.core import parallel, runtime
from hast_jax.core.console import say
from hast_jax.data.loader import Loader
from hast_jax.evaluation.predictor import GENERATIVE_DIALOGS
from hast_jax.models.text.sentence_vectors import SentenceVectors
from hast_jax.models.transformer.layers import Architecture
from hast_jax.selfcheck.trials import Trial, Trials

ON_A_GPU = {"sentence_layout": "tree", "step_shape": "wide", "precision": "bfloat16"}
BERT_BASE = Architecture(
    width=768, depth=12, heads=12, key_heads=12, head_width=64, inner_width=3072, epsilon=1e-12
)
# The estimate adds a fixed time for each launch to the time of the matrix products.
LAUNCH_SECONDS, FLOP_PER_SECOND = 3e-6, 3e14


def counts(function: Callable[..., Any], arguments: Any, device: Any) -> dict[str, Any]:
    mesh = jax.sharding.Mesh(np.array([device]), parallel.AXIS)
    whole = jax.sharding.NamedSharding(mesh, jax.P())
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=whole), arguments
    )
    mapped = jax.shard_map(
        function, mesh=mesh, in_specs=jax.P(), out_specs=jax.P(), check_vma=False
    )
    start, traced = time.perf_counter(), jax.jit(mapped).trace(*shapes)
    compiled = traced.lower().compile()
    seconds, flop = time.perf_counter() - start, count_flop(traced.jaxpr)
    launches, memory = count_launches(compiled.as_text() or ""), compiled.memory_analysis()
    assert memory is not None
    estimate = launches.kernels * LAUNCH_SECONDS + flop / FLOP_PER_SECOND
    return {
        "launches": launches.kernels,
        "waits_for_host": launches.waits,
        "peak_gb": round((memory.temp_size_in_bytes + memory.argument_size_in_bytes) / 1e9, 2),
        "gflop": round(flop / 1e9),
        "compile_seconds": round(seconds),
        "estimated_ms": round(1e3 * estimate, 1),
    }


def training_counts(trial: Trial, device: Any) -> dict[str, Any]:
    return counts(trial.step.on_one_device, trial.first_arguments(), device)


def evaluation_counts(trial: Trial, device: Any) -> dict[str, Any]:
    """Counts one batch, after the answers of the split have been encoded."""
    model, split, settings = trial.model, trial.phase.split, trial.settings
    size = GENERATIVE_DIALOGS if model.scorer.generative else settings.eval_batch_size
    batch = Loader(split, size, 1, model.layout(training=False)).batch(range(size))
    vectors = None
    if model.encodes_answers:
        width = model.encoder.context_size or model.hidden_size
        vectors = jax.ShapeDtypeStruct((len(split.answers), width), np.float32)

    def score(params: Any, batch: Any, vectors: Any) -> Any:
        return model.apply({"params": params}, jax.tree.map(lambda x: x[0], batch), vectors)

    return counts(score, (trial.params, batch, vectors), device)


def _without_embedding() -> Any:
    """Only shapes count here, and a CPU would take an hour to embed the answers with BERT."""

    def zeros(_: Any, words: np.ndarray) -> np.ndarray:
        return np.zeros((len(words), 2 * BERT_BASE.width), np.float16)

    return mock.patch.multiple(SentenceVectors, remember=lambda *_: None, __call__=zeros)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--target", required=True, type=Path, help="a GPU's description, such as h100_sxm.txtpb")
    add("--recipe", action="append", help="default: all; KEY=VALUE may follow the name")
    add("--phase", default="", help="default: each recipe's last")
    arguments = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    runtime.configure()
    jax.config.update("jax_enable_compilation_cache", False)
    target = arguments.target.read_text()
    [device] = topologies.get_topology_desc(
        "gpu", "cuda", target_config=target, topology="1x1x1"
    ).devices

    results = {}
    with tempfile.TemporaryDirectory() as folder, _without_embedding():
        trials = Trials(Path(folder), BERT_BASE)
        for recipe in arguments.recipe or RECIPES:
            trial = trials.of(recipe, phase=arguments.phase).with_model(**ON_A_GPU)
            for task, count in (
                (trial.phase.name, training_counts),
                ("evaluate", evaluation_counts),
            ):
                results[f"{recipe}, {task}"] = figures = count(trial, device)
                say(f"{recipe}, {task}: {figures}")
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
