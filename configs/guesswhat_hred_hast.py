"""The HRED guesser, then HAST (HAST paper, Table 5). `model.encoder=lstm` is the LSTM guesser.

    python -m hast_jax.main --config configs/guesswhat_hred_hast.py[:small] --workdir RUN \
        --config.data.source_dir=DIR

With VGG-16's fc7 features in `DIR`, they are the paper's "+VGG" rows.
"""

from ml_collections import ConfigDict

from hast_jax.configs import guesswhat_hacan_hast


def get_config(variant: str = "") -> ConfigDict:
    config = guesswhat_hacan_hast.get_config(variant)
    config.model.update(encoder="hred", lstm_layers=1)
    return config
