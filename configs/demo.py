"""HACAN, then HAST, on generated scenes. It needs no download.

    python -m hast_jax.main --config demo --workdir RUN

Val MRR passes 0.9 in a few minutes on two cores. The data is generated, so the score
says that training works and nothing about VisDial.
"""

from ml_collections import ConfigDict

from hast_jax.configs._base import defaults, with_variants


def get_config(variant: str = "") -> ConfigDict:
    config = with_variants(defaults(), variant)
    config.log_every = 25
    config.data.generated_dialogs = 4000
    config.model.update(hidden_size=64, embedding_size=32, dropout=0.0)
    config.supervised.update(epochs=14, learning_rate=3e-3, decay_every=10, decay_rate=0.3)
    config.hast.update(epochs=1, learning_rate=5e-4)
    return config
