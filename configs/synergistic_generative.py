"""The Synergistic Network with its generative primary stage.

    python -m hast_jax.main --config configs/synergistic_generative.py[:small] --workdir RUN \
        --config.data.source_dir=DIR

`docs/results.md` has the scores of `:small`.
"""

from ml_collections import ConfigDict

from hast_jax.configs import synergistic
from hast_jax.configs._base import with_variants


def get_config(variant: str = "") -> ConfigDict:
    config = synergistic.get_config()
    config.model.update(decoder="generative", rerank_top=30)
    joint = {"epochs": 1, "learning_rate": 2e-3}
    small = {"rerank_train_top": 10}  # Training on all 30 takes over twice as long.
    return with_variants(config, variant, model=small, supervised={"epochs": 3}, joint=joint)
