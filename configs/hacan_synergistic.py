"""HACAN with the synergistic re-ranker, then HAST, which neither paper has.

    python -m hast_jax.main --config configs/hacan_synergistic.py[:small] --workdir RUN \
        --config.data.source_dir=DIR

`docs/results.md` has the scores of `:small`.
"""

from ml_collections import ConfigDict

from hast_jax.configs._base import defaults, with_variants


def get_config(variant: str = "") -> ConfigDict:
    config = defaults()
    config.model.update(reranker=True, rerank_design="repeats")
    config.supervised.epochs = 7
    config.joint.update(epochs=8, learning_rate=1e-3, decay_every=3, decay_rate=0.5)
    return with_variants(config, variant, supervised={"epochs": 2}, joint={"epochs": 3})
