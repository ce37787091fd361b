"""Every key, with the HAST paper's values, and the variants that all recipes have."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from hast_jax.recipes.settings import PHASES


def defaults() -> ConfigDict:
    config = ConfigDict()
    config.seed = 0
    config.batch_size = 32
    config.eval_batch_size = 128
    config.accumulation_steps = 1
    config.adam_beta2 = 0.999
    config.init_from = ""
    config.init_phase = ""
    config.max_steps = 0
    config.log_every = 50
    config.checkpoint_every = 1000
    config.profile_steps = 0

    config.data = ConfigDict()
    config.data.dataset = "visdial"
    config.data.source_dir = ""
    config.data.data_dir = ""
    config.data.features = "auto"
    config.data.version = "auto"
    config.data.statuses = "success"
    config.data.skip_missing_images = False
    config.data.glove = ""
    config.data.generated_dialogs = 0
    config.data.train_on_val = 0.0
    config.data.min_word_count = 5
    config.data.caption_length = 40
    config.data.question_length = 20
    config.data.answer_length = 20

    config.model = ConfigDict()
    config.model.encoder = "hacan"
    config.model.decoder = "discriminative"
    config.model.hidden_size = 512
    config.model.embedding_size = 300
    config.model.category_size = 256
    config.model.lstm_layers = 2
    config.model.dropout = 0.3
    config.model.co_attention = True
    config.model.history_gate = True
    config.model.eca_heads = 16
    config.model.blocks = 3
    config.model.share_blocks = True
    config.model.mfb_size = 1000
    config.model.mfb_factors = 5
    config.model.candidate_layers = 1
    config.model.candidate_pooling = "attention"
    config.model.answer_markers = False
    config.model.temperature = 1.0
    config.model.reranker = False
    config.model.rerank_top = 10
    config.model.rerank_pool = 30
    config.model.sentence_layout = "auto"
    config.model.step_shape = "auto"
    config.model.precision = "auto"

    config.supervised = _phase(epochs=15, learning_rate=1e-3, decay_every=10, decay_rate=0.5)
    config.joint = _phase(epochs=0, learning_rate=2.5e-4, decay_every=7, decay_rate=0.25)
    config.hast = _phase(epochs=10, learning_rate=1e-4, decay_every=5, decay_rate=0.5)
    config.hast.top_k = 5
    config.hast.renormalize = False
    config.hast.alpha = 1.0
    config.hast.control = "none"
    config.dense = _phase(epochs=0, learning_rate=1e-4, decay_every=5, decay_rate=0.5)
    return config


def with_variants(config: ConfigDict, variants: str, **small: Mapping[str, Any]) -> ConfigDict:
    """Applies `small`, `dense` or `small,dense`. The keywords are the recipe's small schedule."""
    names = set(filter(None, variants.split(",")))
    for name in names - {"small", "dense"}:
        raise ValueError(f"its variants are small, dense and small,dense, not {name}")
    if "small" in names:
        config.model.update(hidden_size=128, mfb_size=256, dropout=0.2)
        config.supervised.update(epochs=6, learning_rate=3e-3, decay_every=4, decay_rate=0.3)
        config.joint.update(learning_rate=3e-3, decay_every=2, decay_rate=0.3)
        config.hast.update(epochs=min(config.hast.epochs, 1), learning_rate=1e-4)
        config.dense.learning_rate = 1e-3
        config.update(small)
    if "dense" in names:
        for phase in PHASES:
            config[phase].epochs = 5 if phase == "dense" else 0
    return config


def _phase(**schedule: float) -> ConfigDict:
    return ConfigDict(schedule)
