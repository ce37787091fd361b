"""HCIAE, then HAST (HAST paper, Table 4). HCIAE-M has `model.candidate_pooling=last_state`.

    python -m hast_jax.main --config configs/hciae_hast.py[:small] --workdir RUN \
        --config.data.source_dir=DIR

`docs/results.md` has the scores of `:small`.
"""

from ml_collections import ConfigDict

from hast_jax.configs._base import defaults, with_variants


def get_config(variant: str = "") -> ConfigDict:
    config = defaults()
    config.model.update(encoder="hciae", lstm_layers=1)
    return with_variants(config, variant)
