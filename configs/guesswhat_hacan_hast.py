"""The HACAN guesser, then HAST, on GuessWhat?! (HAST paper, Tables 2 and 5).

    python -m hast_jax.main --config configs/guesswhat_hacan_hast.py[:small] --workdir RUN \
        --config.data.source_dir=DIR

The paper's 33.2% test error has not been reproduced; see `docs/guesswhat.md`.
"""

from ml_collections import ConfigDict

from hast_jax.configs._base import defaults, with_variants


def get_config(variant: str = "") -> ConfigDict:
    config = defaults()
    config.data.update(dataset="guesswhat", min_word_count=3)
    config.hast.update(top_k=2, renormalize=True)
    supervised = {"epochs": 12, "learning_rate": 2e-3, "decay_every": 9, "decay_rate": 0.2}
    model = {"dropout": 0.1, "lstm_layers": 1}
    return with_variants(config, variant, supervised=supervised, model=model)
