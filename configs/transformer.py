"""A pretrained BERT that reads a dialog and its options in one pass, on VisDial.

    python -m hast_jax.main --config configs/transformer.py[:small] --workdir RUN \
        --config.data.source_dir=DIR

The full-size recipe has not been run. `docs/results.md` has the scores of `:small`.
"""

from ml_collections import ConfigDict

from hast_jax.configs._base import defaults, variant_names, with_variants
from hast_jax.recipes.settings import PHASES


def get_config(variant: str = "") -> ConfigDict:
    config, names = defaults(), variant_names(variant)
    config.data.update(caption_length=64, question_length=32, answer_length=32)
    config.model.update(text="pretrained", encoder="transformer", decoder="embedded", reranker=True)
    config.model.update(pretrained="google-bert/bert-base-uncased", dropout=0.1)
    for phase in PHASES:
        config[phase].update(warmup_steps=300, linear_decay=True, clip_norm=5.0, weight_decay=0.01)
        # Published weights need smaller steps than new ones do.
        config[phase].update(learning_rate=4e-4, group_rates="pretrained=0.125")
        # The pointer compares these with the published ones, from which the answers are embedded.
        config[phase].frozen = "pretrained.words"
    config.supervised.epochs, config.joint.epochs, config.hast.epochs = 4, 2, 0
    config.joint.learning_rate = 2e-4
    config.hast.update(learning_rate=5e-5)
    config.dense.update(learning_rate=2e-4, warmup_steps=10)
    if "small" in names:
        config.update(batch_size=16, eval_batch_size=16)
        config.model.update(pretrained="sentence-transformers/all-MiniLM-L6-v2")
        config.model.update(hidden_size=384, dropout=0.0, reranker=False)
        config.supervised.update(epochs=2, learning_rate=1.6e-3, warmup_steps=30)
        config.joint.update(epochs=0, learning_rate=1.2e-3, warmup_steps=30)
        config.hast.update(learning_rate=2e-4, warmup_steps=30)
    return with_variants(config, ",".join(names - {"small"}))
