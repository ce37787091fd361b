"""A small HCIAE, for loop.py. It trains on generated scenes, unless data.source_dir is set."""

from hast_jax.configs import hciae_hast


def get_config():
    config = hciae_hast.get_config("small")
    config.data.generated_dialogs = 4000
    config.model.hidden_size = 64
    return config
