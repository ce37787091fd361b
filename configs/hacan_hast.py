"""HACAN, then HAST, on VisDial with the paper's sizes and schedule.

    python -m hast_jax.main --config configs/hacan_hast.py --workdir RUN \
        --config.data.source_dir=DIR --config.data.glove=glove.6B.zip

`configs/hacan_hast.py:small` suits two CPU cores and 10,000 dialogs; see `docs/results.md`.
"""

from ml_collections import ConfigDict


def get_config(variant: str = "") -> ConfigDict:
    config = ConfigDict()
    config.seed = 0
    config.batch_size = 32
    config.eval_batch_size = 128
    config.init_from = ""
    config.max_steps = 0
    config.log_every = 50
    config.checkpoint_every = 1000

    config.data = ConfigDict()
    config.data.source_dir = ""
    config.data.data_dir = ""
    config.data.features = "auto"
    config.data.version = "auto"
    config.data.glove = ""
    config.data.generated_dialogs = 0
    config.data.min_word_count = 5
    config.data.caption_length = 40
    config.data.question_length = 20
    config.data.answer_length = 20

    config.model = ConfigDict()
    config.model.hidden_size = 512
    config.model.embedding_size = 300
    config.model.lstm_layers = 2
    config.model.dropout = 0.3
    config.model.co_attention = True
    config.model.history_gate = True
    config.model.eca_heads = 16
    config.model.blocks = 3
    config.model.share_blocks = True

    config.supervised = ConfigDict()
    config.supervised.epochs = 15
    config.supervised.learning_rate = 1e-3
    config.supervised.decay_every = 10
    config.supervised.decay_rate = 0.5

    config.hast = ConfigDict()
    config.hast.epochs = 10
    config.hast.learning_rate = 1e-4
    config.hast.decay_every = 5
    config.hast.decay_rate = 0.5
    config.hast.top_k = 5
    config.hast.renormalize = False
    config.hast.alpha = 1.0

    if variant == "small":
        config.model.hidden_size = 128
        config.model.dropout = 0.2
        config.supervised.update(epochs=8, learning_rate=3e-3, decay_every=6)
        config.hast.update(epochs=2, learning_rate=3e-4, decay_every=1)
    elif variant:
        raise ValueError(f"its only variant is small, not {variant}")
    return config
