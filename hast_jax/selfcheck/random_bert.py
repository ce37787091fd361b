"""A BERT with random weights, so that the transformer is checked without a download."""

from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from safetensors.numpy import save_file

from hast_jax.core.files import write_json
from hast_jax.models.transformer.bert import BERT_LAYERS
from hast_jax.models.transformer.layers import Architecture
from hast_jax.pretrained.published import TOKENIZER
from hast_jax.pretrained.weights import CONFIG, TENSORS

SMALL = Architecture(
    width=32, depth=2, heads=2, key_heads=2, head_width=16, inner_width=48, epsilon=1e-6
)
_POSITIONS = 512


def write_random_bert(folder: Path, words: int, sizes: Architecture) -> None:
    """Its vocabulary has the words `w1`, `w2` and so on, as random dialogs do."""
    width, depth, inner = sizes.width, sizes.depth, sizes.inner_width
    pieces = ["[UNK]", "[CLS]", "[SEP]", "?", *(f"w{word}" for word in range(1, words))]
    config = {"model_type": "bert", "vocab_size": len(pieces), "layer_norm_eps": sizes.epsilon}
    config |= {"hidden_size": width, "num_hidden_layers": depth, "num_attention_heads": sizes.heads}
    write_json(folder / CONFIG, config | {"max_position_embeddings": _POSITIONS})

    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    frame: list[Any] = [
        {"ids": [vocabulary["[CLS]"]]},
        {"seq": "A"},
        {"ids": [vocabulary["[SEP]"]]},
    ]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(frame)
    tokenizer.save(folder / TOKENIZER)

    tables = {"word": len(pieces), "position": _POSITIONS, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings": (rows, width) for name, rows in tables.items()}
    norms, names = ["embeddings.LayerNorm"], BERT_LAYERS
    for layer in map(names.layer.format, range(depth)):
        dense = *names.projections, names.attended
        shapes |= {f"{layer}.{name}": (width, width) for name in dense}
        shapes[f"{layer}.{names.widen}"] = inner, width
        shapes[f"{layer}.{names.narrow}"] = width, inner
        norms += [f"{layer}.{names.attention_norm}", f"{layer}.{names.mlp_norm}"]
    rng = np.random.default_rng(0)
    tensors: dict[str, Any] = {
        f"{name}.weight": rng.normal(0, width**-0.5, own) for name, own in shapes.items()
    }
    tensors |= {f"{name}.weight": rng.normal(1, 0.1, width) for name in norms}
    tensors |= {
        f"{name}.bias": rng.normal(0, 0.1, len(tensors[f"{name}.weight"]))
        for name in (*shapes, *norms)
    }
    save_file({name: own.astype(np.float32) for name, own in tensors.items()}, folder / TENSORS)
