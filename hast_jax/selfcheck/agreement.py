"""Holds a recipe's scores and gradients on the devices against float32 on one CPU."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from hast_jax.core import hosts, parallel
from hast_jax.data.batch import Batch, BatchLayout
from hast_jax.data.batching import make_batch
from hast_jax.data.loader import Loader, stack
from hast_jax.models.network import Params
from hast_jax.selfcheck.compilers import Compilers
from hast_jax.selfcheck.trials import Trial
from hast_jax.training.steps import mean_gradients

# The sizes make each check quick to compile. Dropout would draw other masks on other devices.
SMALL = (
    *("model.hidden_size=32", "model.embedding_size=20", "model.mfb_size=24", "model.dropout=0"),
    *("model.blocks=2", "model.rerank_top=4", "hast.top_k=2"),
    *("data.caption_length=6", "data.question_length=4", "data.answer_length=3"),
)
_DIALOGS, _ROUNDS = 3, 4
_PLAIN = {"precision": "float32", "step_shape": "narrow", "sentence_layout": "tree"}
# The largest relative errors that rounding explains.
_LIMITS = {
    "float32": {"scores": 1e-4, "gradients": 1e-3},
    "bfloat16": {"scores": 3e-2, "gradients": 1e-1},
}
# Some gradients magnify rounding, as MFB's square root does near zero. Their limit rises to a
# multiple of how far they move on the CPU when the weights move by one rounding error.
_ROUNDING = {"float32": 2**-22, "bfloat16": 2**-8}
_SHAKES, _MULTIPLE, _DRAWS = 3, 10, 8
# A gradient that nearly cancels is mostly rounding, so it counts as this share of the longest.
_SHORTEST_SHARE = 0.01

Row = dict[str, Any]
Results = tuple[list[np.ndarray], Params]  # the scores after each stage, and the gradients
Compute = Callable[[Params], Results]


def start_check(trial: Trial, compilers: Compilers) -> Callable[[], list[Row]]:
    """Starts to compile. The returned function computes a row for each precision."""
    dialogs = range(max(_DIALOGS, jax.device_count()))
    trial = _with_short_dialogs(trial, dialogs)
    reference = _on_cpu(trial.with_model(**_PLAIN), dialogs, compilers)
    results = {
        precision: _on_devices(
            trial.with_model(precision=precision, step_shape="wide"), dialogs, compilers
        )
        for precision in _LIMITS
    }

    def rows() -> list[Row]:
        params = _steadiest(reference, trial.params)
        expected = reference(params)
        return [
            _row(precision, result(params), expected, _limits(precision, reference, params))
            for precision, result in results.items()
        ]

    return rows


def _with_short_dialogs(trial: Trial, dialogs: range) -> Trial:
    split = trial.phase.split
    short = [
        dialog._replace(**{name: getattr(dialog, name)[:_ROUNDS] for name in split.BY_ROUND})
        for dialog in map(split.dialog, dialogs)
    ]
    phase = dataclasses.replace(trial.phase, split=split.variants(dialogs, short))
    return dataclasses.replace(trial, phase=phase)


def _layout(trial: Trial) -> BatchLayout:
    """Returns a layout that serves both training and scoring."""
    return dataclasses.replace(
        trial.phase.layout(trial.model), replies=trial.model.scorer.generative
    )


def _scores_and_gradients(trial: Trial) -> Callable[[Params, Batch], Any]:
    def compute(params: Params, parts: Batch) -> Any:
        scores = trial.model.apply({"params": params}, jax.tree.map(lambda leaf: leaf[0], parts))
        key = jax.random.key(0)
        return scores, mean_gradients(trial.model, params, parts, key, trial.phase.objective)[0]

    return compute


def _on_cpu(trial: Trial, dialogs: range, compilers: Compilers) -> Compute:
    batch = stack([stack([make_batch(trial.phase.split, dialogs, len(dialogs), _layout(trial))])])
    on_cpu = functools.partial(jax.device_put, device=jax.local_devices(backend="cpu")[0])
    alone = jax.vmap(_scores_and_gradients(trial), (None, 0), axis_name=parallel.AXIS)
    compiled = compilers.start(jax.jit(alone).lower(*on_cpu((trial.params, batch))))

    def results(params: Params) -> Results:
        return jax.tree.map(
            lambda leaf: np.asarray(leaf)[0], compiled.result()(*on_cpu((params, batch)))
        )

    return results


def _on_devices(trial: Trial, dialogs: range, compilers: Compilers) -> Compute:
    loader = Loader(trial.phase.split, len(dialogs), parallel.device_count(), _layout(trial))
    batch = parallel.dealt_out(loader.batch(dialogs))
    mapped = parallel.map_batches(_scores_and_gradients(trial))
    compiled = compilers.start(mapped.lower(parallel.replicate(trial.params), batch))

    def results(params: Params) -> Results:
        compiled.result()
        stages, gradients = hosts.gather(mapped(parallel.replicate(params), batch))
        scores = [np.concatenate(stage)[: len(dialogs)] for stage in stages]
        return scores, jax.tree.map(lambda leaf: leaf[0], gradients)

    return results


def _shaken(params: Params, share: float, seed: int) -> Params:
    """Returns the weights, each moved at random by up to that share of itself."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(
        lambda own: own * (1 + share * rng.uniform(-1, 1, own.shape)).astype(np.float32), params
    )


def _sensitivity(reference: Compute, params: Params, precision: str) -> float:
    """Returns how far the gradient moves when the weights move by one rounding error."""
    _, still = reference(params)
    shaken = (_shaken(params, _ROUNDING[precision], seed) for seed in range(_SHAKES))
    return max(_relative_error(reference(own)[1], still) for own in shaken)


def _steadiest(reference: Compute, params: Params) -> Params:
    """Picks among several draws, since one value close to zero can void a gradient's limit."""
    draws = [_shaken(params, 0.5, seed) for seed in range(_DRAWS)]
    best = np.argmin([_sensitivity(reference, draw, "float32") for draw in draws])
    return draws[hosts.highest([int(best)])[0]]


def _limits(precision: str, reference: Compute, params: Params) -> dict[str, float]:
    limits, moved = _LIMITS[precision], _sensitivity(reference, params, precision)
    return limits | {"gradients": max(limits["gradients"], _MULTIPLE * moved)}


def _row(precision: str, results: Results, expected: Results, limits: dict[str, float]) -> Row:
    # Rounding changes which options reach stage two, so bfloat16 is held to stage one's scores.
    stages = slice(None if precision == "float32" else 1)
    errors = {
        "scores": _relative_error(results[0][stages], expected[0][stages]),
        "gradients": _relative_error(results[1], expected[1]),
    }
    passed = all(errors[name] < limit for name, limit in limits.items())
    return {"precision": precision, "errors": errors, "limits": limits, "passed": passed}


def _relative_error(values: Any, expected: Any) -> float:
    """Returns the largest error of any array, as the length of the difference over its own."""
    differences, lengths = [], []
    for ours, theirs in zip(jax.tree.leaves(values), jax.tree.leaves(expected), strict=True):
        exists = (ours != -np.inf) | (theirs != -np.inf)
        differences.append(np.linalg.norm(ours[exists] - theirs[exists]))
        lengths.append(np.linalg.norm(theirs[exists]))
    errors = differences / np.maximum(lengths, _SHORTEST_SHARE * max(lengths))
    return float(errors.max()) if np.isfinite(errors).all() else np.inf
