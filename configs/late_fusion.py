"""The challenge starter's late-fusion ranker.

    python -m hast_jax.main --config configs/late_fusion.py[:small] --workdir RUN \
        --config.data.source_dir=DIR

`docs/results.md` has the scores of `:small`.
"""

from ml_collections import ConfigDict

from hast_jax.configs._base import defaults, with_variants


def get_config(variant: str = "") -> ConfigDict:
    config = defaults()
    config.model.update(encoder="late_fusion", candidate_layers=2, candidate_pooling="last_state")
    config.model.dropout = 0.5
    config.supervised.epochs = 20
    config.hast.epochs = 0
    return with_variants(config, variant)
