"""The discriminative Synergistic Network, with its paper's sizes and schedule.

    python -m hast_jax.main --config configs/synergistic.py[:small] --workdir RUN \
        --config.data.source_dir=DIR

`docs/results.md` has the scores of `:small`.
"""

from ml_collections import ConfigDict

from hast_jax.configs._base import defaults, with_variants


def get_config(variant: str = "") -> ConfigDict:
    config = defaults()
    config.adam_beta2 = 0.99
    config.model.update(encoder="mfb", candidate_pooling="last_state", answer_markers=True)
    config.model.update(temperature=0.25, reranker=True)
    config.supervised.update(epochs=7, decay_every=7, decay_rate=0.25)
    config.joint.epochs = 15
    config.hast.epochs = 0
    return with_variants(config, variant, supervised={"epochs": 3}, joint={"epochs": 3})
