import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from hast_jax.objectives.optimizers import AdamW, Optimizer
from hast_jax.recipes.assembly import build_optimizer
from hast_jax.recipes.loading import load_settings
from tests.command_line import training
from tests.training.test_training import weights_of

PARAMS = {
    "embeddings": np.ones((1, 2), np.float32),
    "encoder": {"kernel": np.ones((1, 1), np.float32), "bias": np.ones(1, np.float32)},
}
GRADIENTS = {
    "embeddings": np.float32([[30, 40]]),
    "encoder": {"kernel": np.float32([[3]]), "bias": np.float32([-4])},
}


@dataclasses.dataclass(frozen=True)
class Descent(Optimizer):
    momentum: float = 0.0

    def __call__(self, learning_rate):
        return optax.sgd(learning_rate, self.momentum or None)


DESCENT = f"optimizer={__name__}:Descent"


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        # Adam's first step is the rate times the gradient's sign.
        ([], [-0.1, -0.1, 0.1, -0.1]),
        (["weight_decay=0.5"], [-0.15, -0.15, 0.1, -0.15]),
        (["weight_decay=0.5", "frozen=embeddings"], [0, 0, 0.1, -0.15]),
        (["group_rates=encoder=3, encoder.bias=0.5"], [-0.1, -0.1, 0.05, -0.3]),
        (["frozen=encoder", "group_rates=encoder.bias=1"], [-0.1, -0.1, 0.1, 0]),
        ([DESCENT], [-3, -4, 0.4, -0.3]),
        ([DESCENT, "clip_norm=1", "frozen=embeddings"], [0, 0, 0.08, -0.06]),
        ([DESCENT, "clip_norm=10", "frozen=encoder"], [-0.6, -0.8, 0, 0]),
    ],
)
def test_the_first_update_is_the_one_worked_out_by_hand(keys, expected):
    settings = load_settings("demo", [f"--config.supervised.{key}" for key in keys])
    optimizer = build_optimizer(settings, "supervised")(jnp.asarray(0.1))
    updates, _ = optimizer.update(GRADIENTS, optimizer.init(PARAMS), PARAMS)
    np.testing.assert_allclose(
        np.concatenate(jax.tree.leaves(updates), axis=None), expected, rtol=1e-4
    )


def test_the_stacked_vectors_of_a_transformer_do_not_decay():
    layers = {"kernel": np.ones((3, 1, 1)), "bias": np.ones((3, 1))}
    params = {"pretrained": {"transformer": {"layers": layers}}, "layers": np.ones((1, 1))}
    optimizer = AdamW(weight_decay=0.5)(jnp.asarray(0.1))
    updates, _ = optimizer.update(optax.tree.zeros_like(params), optimizer.init(params), params)
    assert [own.mean() for own in jax.tree.leaves(updates)] == pytest.approx([-0.05, 0, -0.05])


@pytest.mark.parametrize(
    "keys", [[DESCENT], [DESCENT, "momentum=0.9", "group_rates=embeddings=0.1"]]
)
def test_a_run_with_an_own_optimiser_resumes_exactly_and_keeps_frozen_weights(
    cli, source_dir, tmp_path, keys
):
    def train(name, epochs):
        recipe = *keys, "frozen=candidates", "learning_rate=0.1", f"epochs={epochs}"
        cli.result(
            *training(
                tmp_path / name,
                source_dir,
                "hast.epochs=0",
                *(f"supervised.{key}" for key in recipe),
                config="hciae_hast",
            )
        )
        return weights_of(tmp_path / name, "supervised")

    early, resumed, whole = train("stopped", 1), train("stopped", 2), train("whole", 2)
    chex.assert_trees_all_equal(resumed, whole)
    chex.assert_trees_all_equal(early["candidates"], whole["candidates"])
    assert np.abs(early["embeddings"] - whole["embeddings"]).max() > 1e-5
