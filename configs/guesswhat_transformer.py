"""A pretrained BERT as the guesser, then HAST, on GuessWhat?!.

    python -m hast_jax.main --config configs/guesswhat_transformer.py[:small] --workdir RUN \
        --config.data.source_dir=DIR

It has not been run on the real games. `docs/transformers.md` describes it.
"""

from ml_collections import ConfigDict

from hast_jax.configs import transformer


def get_config(variant: str = "") -> ConfigDict:
    config = transformer.get_config(variant)
    config.data.dataset = "guesswhat"
    config.model.update(decoder="discriminative", reranker=False)
    config.joint.epochs = 0
    config.hast.update(epochs=1, top_k=2, renormalize=True)
    return config
