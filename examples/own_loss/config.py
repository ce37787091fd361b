"""HCIAE with the term in margin_loss.py beside its usual loss, and with a tuned optimiser.

    hast-jax --config examples/own_loss/config.py:small --workdir RUN

It trains on generated scenes, unless --config.data.source_dir names real data.
"""

from hast_jax.configs import hciae_hast


def get_config(variant=""):
    config = hciae_hast.get_config(variant)
    config.data.generated_dialogs = 4000
    config.supervised.update(losses="stage_one + 0.5 * margin_loss:Margin", margin=2.0)
    config.supervised.update(weight_decay=0.01, warmup_steps=50, clip_norm=5.0)
    config.hast.epochs = 0
    return config
