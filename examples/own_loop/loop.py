"""A training loop of one's own, which also keeps a moving average of the weights.

python examples/own_loop/loop.py [--config.KEY=VALUE ...]
"""

import json
import sys
from pathlib import Path

import jax
import optax

import hast_jax


def main():
    hast_jax.configure()
    experiment = hast_jax.Experiment(Path(__file__).with_name("config.py"), overrides=sys.argv[1:])
    schedule = experiment.settings.supervised
    optimizer = optax.adam(schedule.learning_rate)

    @jax.jit
    def step(params, average, state, batch, key):
        gradients = jax.grad(experiment.loss)(params, batch, key)
        updates, state = optimizer.update(gradients, state)
        params = optax.apply_updates(params, updates)
        return params, optax.incremental_update(params, average, 0.05), state

    params = average = experiment.initial_params()
    state = optimizer.init(params)
    for number, batch in enumerate(experiment.batches(schedule.epochs)):
        params, average, state = step(params, average, state, batch, jax.random.key(number))
    print(
        json.dumps({"last": experiment.evaluate(params), "average": experiment.evaluate(average)})
    )


# On an accelerator, worker processes make the batches, and they import this file.
if __name__ == "__main__":
    main()
