"""LoRA fine-tuning of a published vision-language model on VisDial.

    hast-jax extract --model HuggingFaceTB/SmolVLM-256M-Instruct --images PHOTOS --output TOKENS.h5
    python -m hast_jax.main --config configs/vlm.py[:small] --workdir RUN \
        --config.data.source_dir=DIR --config.data.features=TOKENS.h5

The full-size recipe has not been run. `docs/results.md` has the scores of `:small`.
"""

from ml_collections import ConfigDict

from hast_jax.configs._base import defaults, variant_names
from hast_jax.pretrained.chat_model import DEFAULT_MODEL


def get_config(variant: str = "") -> ConfigDict:
    config, names = defaults(), variant_names(variant)
    if "dense" in names:
        raise ValueError("its only variant is small")
    config.data.update(caption_length=64, question_length=64, answer_length=64)
    # Ranking is slow, and the checkpoint at the end of an epoch waits for it.
    config.data.val_limit, config.checkpoint_every = 200, 25
    config.model.update(text="chat", encoder="vlm", decoder="likelihood")
    config.model.update(pretrained=DEFAULT_MODEL, dropout=0.0)
    config.supervised.update(epochs=1, learning_rate=5e-4, warmup_steps=100)
    config.supervised.update(linear_decay=True, clip_norm=5.0)
    config.hast.epochs = 0
    if "small" in names:
        config.update(batch_size=4, log_every=10)
        config.data.update(train_limit=1000, val_limit=10)
        config.supervised.warmup_steps = 10
    return config
