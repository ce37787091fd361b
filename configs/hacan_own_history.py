"""HACAN, then a phase in which some dialogs have the model's own answers as their history.

    python -m hast_jax.main --config configs/hacan_own_history.py[:small] --workdir RUN \
        --config.data.source_dir=DIR

The full-size recipe has not been run. `docs/results.md` has the scores of `:small`.
"""

from ml_collections import ConfigDict

from hast_jax.configs._base import defaults, with_variants


def get_config(variant: str = "") -> ConfigDict:
    config = defaults()
    config.model.marks_own_answers = True
    config.hast.update(losses="stage_one + stage_two", own_history=0.5, linear_decay=True)
    config.hast.update(epochs=2, learning_rate=2.5e-4)
    return with_variants(config, variant, hast={"learning_rate": 9e-4})
