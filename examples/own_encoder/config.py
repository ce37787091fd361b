"""The encoder in gru_encoder.py, trained with the HAST paper's schedule.

    hast-jax --config examples/own_encoder/config.py:small --workdir RUN

It trains on generated scenes, unless --config.data.source_dir names real data.
"""

from hast_jax.configs import hacan_hast


def get_config(variant=""):
    config = hacan_hast.get_config(variant)
    config.data.generated_dialogs = 4000
    config.model.update(encoder="gru_encoder:GruEncoder", glimpses=1, lstm_layers=1)
    return config
