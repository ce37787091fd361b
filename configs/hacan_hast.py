"""HACAN, then HAST, with the HAST paper's sizes and schedule.

    python -m hast_jax.main --config configs/hacan_hast.py[:small] --workdir RUN \
        --config.data.source_dir=DIR

`docs/results.md` has the scores of `:small`.
"""

from ml_collections import ConfigDict

from hast_jax.configs._base import defaults, with_variants


def get_config(variant: str = "") -> ConfigDict:
    return with_variants(defaults(), variant)
