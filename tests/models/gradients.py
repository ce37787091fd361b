import chex
import jax
import numpy as np


def assert_same_values_and_gradients(fast, plain, *arguments, mask=1, atol=1e-5):
    """Values where `mask` is zero count neither themselves nor through their gradients."""

    def values_and_gradients(function):
        values, pull_back = jax.vjp(jax.jit(lambda *own: function(*own) * mask), *arguments)
        return values, pull_back(np.random.default_rng(2).standard_normal(values.shape, np.float32))

    chex.assert_trees_all_close(*map(values_and_gradients, (fast, plain)), rtol=1e-4, atol=atol)
