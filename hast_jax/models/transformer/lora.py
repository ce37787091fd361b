"""LoRA (Hu et al., 2021): each frozen matrix of the layers gains a trained term of low rank."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from hast_jax.models.layers.arithmetic import Arithmetic, exact_matmul
from hast_jax.pretrained.weights import Params

ADAPTERS = "adapters"  # Their weights have this name, in a run and beside a layer's own.


def new_adapters(key: jax.Array, layers: Params, rank: int) -> Params:
    """`layers` gives the shapes. The adapters start as no change to the model."""
    adapters = {}
    for number, name in enumerate(sorted(own for own in layers if "kernel" in layers[own])):
        depth, inputs, outputs = layers[name]["kernel"].shape
        down = jax.random.normal(jax.random.fold_in(key, number), (depth, inputs, rank))
        adapters[name] = {"down": down * inputs**-0.5, "up": jnp.zeros((depth, rank, outputs))}
    return adapters


def adapter_term(rows: jax.Array, adapter: Mapping[str, Any], arithmetic: Arithmetic) -> jax.Array:
    """Returns what one layer's adapter adds to the product of `rows` with its matrix."""
    return arithmetic.matmul(arithmetic.matmul(rows, adapter["down"]), adapter["up"])


@jax.jit
def merged(layers: Params, adapters: Params) -> Params:
    """The sums are float32, since the published precision would round most of the change away."""
    return layers | {
        name: {"kernel": layers[name]["kernel"] + exact_matmul(own["down"], own["up"])}
        for name, own in adapters.items()
    }
